"""Jobs whose workers share the agents' store, which is torch's default and not the other tests'."""

SHARED = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": 0}


def test_two_nodes_restart_as_one_launch(cluster):
    program = cluster.trainer("--annotate", "--until=stop", "--fault=1:3:raise:boom")
    agents = [cluster.node(name, *program, **SHARED) for name in "AB"]
    cluster.wait_for_training(2, since=cluster.wait_for("fault")[0]["t"])
    cluster.release()

    assert [agent.wait() for agent in agents] == [0, 0]
    report = cluster.report()
    assert (report.job.restarts, report.cycles[1].cause.rank, len(report.nodes)) == (1, 1, 2)


def test_a_ddp_job_that_fails_for_good_ends_its_output_with_the_cause(cluster):
    program = cluster.trainer("--ddp", "--fault=1:3:raise:boom")

    agent = cluster.run(*program, restarts=0, **SHARED)

    assert agent.process.returncode == 1
    last_line = agent.output.splitlines()[-1]
    assert "Verdict: rank 1" in last_line
    assert "RuntimeError: boom" in last_line
    assert "Root Cause" in agent.output
