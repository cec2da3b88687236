"""The event files, read back by TensorBoard's own reader."""

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.text.text_plugin import text_array_to_html
from tensorboard.util.tensor_util import make_ndarray

import ft_profiling.exporters.tensorboard  # noqa: F401  (a replay has only 3 s for its exit)
from tests.exporters.jobs import crash_once, export
from tests.replay import Node, report_of


def read(folder, job="job"):
    run = EventAccumulator(str(folder / "tensorboard" / job), {"tensors": 0}).Reload()
    figures = {
        tag: [(it.step, it.value) for it in run.Scalars(tag)] for tag in run.Tags()["scalars"]
    }
    assert run.SummaryMetadata("ft/cause").plugin_data.plugin_name == "text"
    causes = run.Tensors("ft/cause")
    shown = [text_array_to_html(make_ndarray(it.tensor_proto), True) for it in causes]
    return figures, [(cause.step, html) for cause, html in zip(causes, shown, strict=True)]


@pytest.mark.parametrize("live", [True, False])
def test_the_figures_and_the_cause_stand_at_the_trainers_steps(tmp_path, monkeypatch, live):
    monkeypatch.setenv("FT_PROFILING_EXPORT", "tensorboard" if live else "none")
    crash_once(tmp_path)
    for _ in range(0 if live else 2):
        assert export(tmp_path, "tensorboard") == 0

    figures, causes = read(tmp_path)
    assert figures["ft/goodput"][-1] == (13, pytest.approx(0.7))
    assert figures["ft/lost_s"][-1] == (13, report_of(tmp_path).job.lost_s)
    assert [point for point in figures["ft/restarts"] if point[0] in (6, 13)][-2:] == [
        (6, 1),
        (13, 1),
    ]
    assert causes == [
        (6, "<pre><code>rank 1 on a raised an exception: RuntimeError: boom\n</code></pre>")
    ]


def test_a_requeue_continues_the_run_and_a_cause_stays_text(tmp_path, monkeypatch):
    monkeypatch.setenv("FT_PROFILING_EXPORT", "tensorboard")
    node = Node(tmp_path).start(0, 1, 2).steps([60, 61], 5, 1)
    node.fail(7, 8, message="KeyError: <b>*x*</b>\n![](y)").close(9, "failed")
    Node(tmp_path, start=50).start(50, 51, 52).steps([61, 62], 55, 1).close(57)

    figures, ((step, html),) = read(tmp_path)
    assert (step, figures["ft/restarts"][-1]) == (61, (62, 1))
    assert "KeyError: &lt;b&gt;*x*&lt;/b&gt; ![](y)" in html


@pytest.mark.heavy
def test_only_the_leader_of_a_real_job_writes(cluster):
    program = cluster.trainer("--annotate", "--until=stop", "--fault=1:8:exit:3")
    env = {"FT_PROFILING_EXPORT": "tensorboard", "FT_PROFILING_JOB_ID": "job"}
    agents = [cluster.node(name, *program, **env) for name in "AB"]
    cluster.wait_for_training(2, cluster.wait_for("fault")[0]["t"])
    cluster.release()

    assert [agent.wait() for agent in agents] == [0, 0]
    (figures, causes), report = read(cluster.profile), cluster.report()
    assert len(list(cluster.profile.glob("tensorboard/*/*"))) == 1
    assert [(step, "rank 1 on B exited with code 3" in html) for step, html in causes] == [
        (7, True)
    ]
    assert figures["ft/goodput"][-1] == (report.job.step, pytest.approx(report.goodput.ratio, 0.1))
