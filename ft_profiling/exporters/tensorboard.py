"""Event files for TensorBoard: a job's figures and causes, by the trainer's step."""

from collections.abc import Callable, Iterator
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary, SummaryMetadata
from tensorboard.compat.proto.tensor_pb2 import TensorProto
from tensorboard.summary.writer.record_writer import RecordWriter

from ft_profiling.exporters.telemetry import Batch
from ft_profiling.journal.writer import file_name_part
from ft_profiling.model.news import News


class TensorBoard:
    """Each job is a run, and each of its leaders writes one file."""

    def __init__(self, stem: Path, warn: Callable[[str], None]) -> None:
        self._stem = stem
        self._path: Path | None = None
        self._written_until = self._figures_at = 0.0

    def send(self, batch: Batch) -> None:
        if (news := batch.news) is None:
            return
        run = self._stem.parent / "tensorboard" / file_name_part(batch.job_id)
        events = [*self._setbacks(news), *self._figures(news)]
        if is_new := self._path is None or not self._path.exists():
            run.mkdir(parents=True, exist_ok=True)
            events.insert(0, Event(wall_time=news.at, file_version="brain.Event:2"))
        # TensorBoard reads a run's files in the order of their names.
        path = self._path or run / f"events.out.tfevents.{news.at:.0f}.{self._stem.name}"
        with path.open("wb" if is_new else "ab") as file:
            writer = RecordWriter(file)
            for event in events:
                writer.write(event.SerializeToString())
        self._path, self._figures_at = path, news.at
        for setback in news.setbacks[-1:]:
            self._written_until = (setback.start + setback.end) / 2

    def close(self) -> None:
        """No file is kept open."""

    def _setbacks(self, news: News) -> Iterator[Event]:
        """One without a step, as at a start, stands at the last that is known."""
        step = 0
        for setback in news.setbacks:
            step = step if setback.step is None else setback.step
            if setback.start > max(self._written_until, news.led_since):
                count = _scalar("ft/restarts", setback.restarts)
                summary = Summary(value=[_text("ft/cause", setback.cause), count])
                yield Event(wall_time=setback.start, step=step, summary=summary)

    def _figures(self, news: News) -> Iterator[Event]:
        job = news.job
        if job.step is not None and news.at > self._figures_at:
            figures = {"goodput": news.goodput, "lost_s": job.lost_s, "restarts": job.restarts}
            values = [_scalar(f"ft/{name}", it) for name, it in figures.items() if it is not None]
            yield Event(wall_time=news.at, step=job.step, summary=Summary(value=values))


def _scalar(tag: str, value: float) -> Summary.Value:
    return Summary.Value(tag=tag, simple_value=value)


def _text(tag: str, line: str) -> Summary.Value:
    """TensorBoard renders Markdown, in which an indented line stays as it is."""
    tensor = TensorProto(dtype="DT_STRING", string_val=[f"    {line}".encode()])
    metadata = SummaryMetadata(plugin_data=SummaryMetadata.PluginData(plugin_name="text"))
    return Summary.Value(tag=tag, tensor=tensor, metadata=metadata)


open_backend = TensorBoard
