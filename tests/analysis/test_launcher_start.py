"""What a launcher does before its rendezvous, exactly."""

from tests.replay import play


def agent(began, ready, **settings):
    return [
        (ready, "settings", {"process_started_at": began, **settings}),
        (ready, "launch", {"id": "one"}),
        (ready, "rendezvous_started", {}),
        (10, "rendezvous_completed", {"round": 0}),
        (10, "worker_start_started", {}),
        (11, "worker_start_completed", {}),
    ]


RESTART = [
    (20, "failure_detected", {}),
    (21, "worker_terminated", {}),
    (22, "rendezvous_started", {}),
    (23, "rendezvous_completed", {"round": 1}),
    (23, "worker_start_started", {}),
    (24, "worker_start_completed", {}),
]


def test_it_is_that_of_the_agent_which_was_ready_first_and_only_in_the_startup():
    slow, quick = agent(-4, 9, import_torch_s=12), agent(-1, 3, import_torch_s=2.5)

    startup, restart = play(slow + RESTART, quick + RESTART).cycles

    assert startup.launcher_s == {"launcher_import_torch": 2.5, "launcher_start": 4.5}
    assert (startup.phases_s["other"], startup.phases_s["rendezvous"]) == (7, 7)
    assert (restart.launcher_s, restart.phases_s["other"]) == ({}, 1)


def test_an_import_that_was_not_timed_is_not_given():
    assert play(agent(-1, 3, import_torch_s=None)).cycles[0].spans_s == {"launcher_start": 4}


def test_an_agent_that_did_not_tell_of_its_start_has_none():
    assert play(agent(-1, 3)).cycles[0].spans_s == {}
