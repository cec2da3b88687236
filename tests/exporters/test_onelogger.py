"""The real OneLogger library."""

import json

import pytest
from nv_one_logger.api.config import OneLoggerConfig
from nv_one_logger.api.one_logger_provider import OneLoggerProvider
from nv_one_logger.core.internal.singleton import SingletonMeta
from nv_one_logger.exporter import export_config_manager  # noqa: F401  before a replay needs it
from nv_one_logger.exporter.file_exporter import FileExporter
from nv_one_logger.recorder.default_recorder import DefaultRecorder

from tests.exporters.jobs import crash_once, export, onelogger_records, warnings_in
from tests.replay import EPOCH, report_of


@pytest.fixture(autouse=True)
def _unconfigured(tmp_path, monkeypatch):
    monkeypatch.setattr(SingletonMeta, "_instances", {})
    monkeypatch.setenv("FT_PROFILING_EXPORT", "onelogger")
    monkeypatch.chdir(tmp_path)


def configure(path, **options):
    config = OneLoggerConfig(
        application_name="application", world_size_or_fn=1, session_tag_or_fn="tag", **options
    )
    recorder = DefaultRecorder([FileExporter(path)])
    OneLoggerProvider.instance().configure(config, recorder)
    return config, recorder


def site_config(folder, monkeypatch, *exporters):
    (folder / "site.json").write_text(json.dumps({"exporters": exporters}))
    monkeypatch.setenv("ONE_LOGGER_EXPORTER_CONFIG_PATH", str(folder / "site.json"))


def file_exporter(path):
    name = "nv_one_logger.exporter.file_exporter.FileExporter"
    return {"class_name": name, "config": {"file_path": str(path)}}


def assert_holds_the_job(path):
    records = onelogger_records(path)
    spans = {r["id"]: r for r in records if r.get("name", "").startswith("ft.")}
    lengths = [(span["name"], span["attributes"]["duration_msec"]) for span in spans.values()]
    assert lengths[4:] == [
        ("ft.cycle", 40_000),
        ("ft.detection", 1000),
        ("ft.termination", 4000),
        ("ft.rendezvous", 2000),
        ("ft.worker_start", 1000),
        ("ft.initialization", 31_000),
        ("ft.job", 0),
    ]
    restart, detection, *_, job = (span["attributes"] for span in list(spans.values())[4:])
    assert (restart["ft.cause.rank"], detection["ft.parent_id"]) == (1, restart["ft.span_id"])
    assert (job["ft.restarts"], job["ft.goodput"]) == (1, 0.7)
    events = [record for record in records if "event" in record]
    assert [spans[record["span_id"]]["name"] for record in events] == ["ft.cycle"] * (4 + 7)
    error, detected = (record["event"] for record in events[4:6])
    assert (error["name"], error["attributes"]["exception_traceback"]) == ("error", "in train")
    assert detected["name"] == "ft.failure_detected"
    assert detected["attributes"]["timestamp_msec"] == (EPOCH + 81) * 1000


def test_unconfigured_each_agent_writes_a_file_in_the_profile_folder(tmp_path, caplog):
    crash_once(tmp_path / "profile", job_id="one")
    crash_once(tmp_path / "profile", job_id="two")

    first, second = (tmp_path / "profile").glob("*onelogger*")
    assert_holds_the_job(first)
    assert_holds_the_job(second)
    assert not OneLoggerProvider.instance().one_logger_ready
    assert [path.name for path in tmp_path.iterdir()] == ["profile"]
    assert warnings_in(caplog) == report_of(tmp_path / "profile", job_id="one").warnings == []


def test_the_applications_recorder_is_used_and_left_as_it_was(tmp_path):
    config, recorder = configure(tmp_path / "theirs")
    own = recorder.start("training")

    crash_once(tmp_path / "profile")

    provider = OneLoggerProvider.instance()
    assert (provider.config, provider.recorder) == (config, recorder)
    assert provider.one_logger_enabled
    assert own.active
    assert recorder.start("next").parent_span is own
    recorder.close()
    assert_holds_the_job(tmp_path / "theirs")
    assert not list(tmp_path.glob("profile/*onelogger*"))


def test_an_application_that_closed_its_recorder_gets_a_file(tmp_path):
    configure(tmp_path / "theirs")[1].close()

    crash_once(tmp_path / "profile")

    assert_holds_the_job(*tmp_path.glob("profile/*onelogger*"))
    assert OneLoggerProvider.instance().one_logger_enabled


def test_an_application_that_disabled_onelogger_is_obeyed(tmp_path, caplog):
    configure(tmp_path / "theirs", enable_for_current_rank=False)
    caplog.clear()

    crash_once(tmp_path / "profile")

    assert (tmp_path / "theirs").read_text() == ""
    assert list(tmp_path.glob("profile/*onelogger*")) == warnings_in(caplog) == []


def test_the_sites_exporters_come_from_oneloggers_own_configuration(tmp_path, monkeypatch):
    site_config(tmp_path, monkeypatch, file_exporter(tmp_path / "site"))

    crash_once(tmp_path / "profile")

    assert_holds_the_job(tmp_path / "site")
    assert not list(tmp_path.glob("profile/*onelogger*"))


def test_a_site_configuration_that_cannot_be_used_loses_nothing(tmp_path, monkeypatch, caplog):
    site_config(tmp_path, monkeypatch, {"class_name": "absent.Exporter"})

    crash_once(tmp_path / "profile")

    assert_holds_the_job(*tmp_path.glob("profile/*onelogger*"))
    (warning,) = warnings_in(caplog)
    assert "ONE_LOGGER_EXPORTER_CONFIG_PATH" in warning
    assert export(tmp_path / "profile", "onelogger") == 1


def test_a_full_disk_fails_export_but_not_the_other_exporters(tmp_path, monkeypatch, capsys):
    crash_once(tmp_path / "profile")
    site_config(tmp_path, monkeypatch, file_exporter("/dev/full"), file_exporter(tmp_path / "site"))

    assert export(tmp_path / "profile", "onelogger") == 1

    assert_holds_the_job(tmp_path / "site")
    assert capsys.readouterr().err.count("\n") == 1


def test_export_has_the_live_ids(tmp_path):
    crash_once(tmp_path)
    (live,) = tmp_path.glob("*onelogger*")

    assert export(tmp_path, "onelogger") == export(tmp_path, "onelogger") == 0

    (exported,) = set(tmp_path.glob("*onelogger*")) - {live}
    assert_holds_the_job(exported)
    ids = [[r.get("id") for r in onelogger_records(path)][:-1] for path in (live, exported)]
    assert ids[0] == ids[1]
