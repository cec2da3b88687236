"""Control groups: files as the kernel lays them out, and real ones where we may make them."""

import pytest

from ft_profiling.system.cgroup import Cgroup, CgroupReading
from tests.cgroups import confinement
from tests.cluster import PROGRAMS
from tests.replay import play


def lay_out(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    return Cgroup(root)


def test_v2_with_the_limits_on_a_parent(tmp_path):
    cgroup = lay_out(
        tmp_path,
        {
            "proc/self/cgroup": "0::/job/task\n",
            "proc/self/mountinfo": "30 25 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n",
            "sys/fs/cgroup/job/cpu.max": "250000 100000\n",
            "sys/fs/cgroup/job/cpu.stat": "usage_usec 9000000\nthrottled_usec 1500000\n",
            "sys/fs/cgroup/job/memory.max": "8000\n",
            "sys/fs/cgroup/job/memory.current": "7900\n",
            "sys/fs/cgroup/job/memory.stat": "anon 10\ninactive_file 4000\n",
            "sys/fs/cgroup/job/task/cpu.max": "max 100000\n",
            "sys/fs/cgroup/job/task/memory.max": "max\n",
            "sys/fs/cgroup/job/task/memory.events": "oom 3\noom_kill 2\n",
            "sys/fs/cgroup/job/task/memory.oom.group": "1\n",
        },
    )

    assert (cgroup.cpu_limit_cores, cgroup.memory_limit_bytes) == (2.5, 8000)
    assert cgroup.read() == CgroupReading(9.0, 1.5, 3900, 2)
    assert cgroup.is_killed_whole


def test_v1_in_a_container_that_sees_only_its_own_group(tmp_path):
    cgroup = lay_out(
        tmp_path,
        {
            "proc/self/cgroup": "5:cpu,cpuacct:/docker/c1\n4:memory:/docker/c1\n",
            "proc/self/mountinfo": "1 0 0:1 /docker/c1 /cg/cpu ro - cgroup cgroup rw,cpu,cpuacct\n"
            "2 0 0:2 /docker/c1 /cg/memory ro - cgroup cgroup rw,memory\n",
            "cg/cpu/cpu.cfs_quota_us": "-1\n",
            "cg/cpu/cpu.cfs_period_us": "100000\n",
            "cg/cpu/cpu.stat": "throttled_time 0\n",
            "cg/cpu/cpuacct.usage": "4000000000\n",
            "cg/memory/memory.limit_in_bytes": "9223372036854771712\n",
            "cg/memory/memory.usage_in_bytes": "500\n",
            "cg/memory/memory.oom_control": "under_oom 0\noom_kill 0\n",
        },
    )

    assert (cgroup.cpu_limit_cores, cgroup.memory_limit_bytes) == (None, None)
    assert cgroup.read() == CgroupReading(4.0, 0.0, 500, 0)
    assert not cgroup.is_killed_whole


@pytest.mark.parametrize(
    ("limit", "host_kib", "spare"), [(8000, 9, 5100), (8000, 2, 2048), ("max", 9, 9216)]
)
def test_spare_memory_is_the_least_that_the_limit_and_the_host_leave(
    tmp_path, limit, host_kib, spare
):
    cgroup = lay_out(
        tmp_path,
        {
            "proc/meminfo": f"MemFree: 1 kB\nHugePages_Total: 0\nMemAvailable:  {host_kib} kB\n",
            "proc/self/cgroup": "0::/\n",
            "proc/self/mountinfo": "30 25 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw\n",
            "cg/memory.max": f"{limit}\n",
            "cg/memory.current": "7900\n",
            "cg/memory.stat": "anon 10\ninactive_file 4000\nactive_file 1000\n",
        },
    )

    assert cgroup.spare_bytes() == spare


def test_without_a_cgroup_all_is_unknown(tmp_path):
    assert Cgroup(tmp_path).read() == CgroupReading(None, None, None, None)
    assert Cgroup(tmp_path).spare_bytes() is None


@pytest.mark.parametrize(("counted", "category"), [(True, "out_of_memory"), (False, None)])
def test_only_the_count_proves_the_oom_killer(counted, category):
    killed = {"type": "signal", "signal": "SIGKILL", "rank": 0, "oom_killed": counted}
    report = play(
        [
            (0, "worker_start_completed", {}),
            (5, "failure", killed),
            (6, "end", {"outcome": "failed"}),
        ]
    )

    assert report.cycles[-1].cause.category == category
    assert "lack of memory" not in report.job.verdict.why


@pytest.fixture
def confined(cluster):
    def run(limits, *program):
        start(limits, PROGRAMS / "oddities.py", *program).wait()
        return cluster.report()

    with confinement(cluster) as start:
        yield run


def test_a_real_oom_kill(confined):
    restart = confined({"memory.limit_in_bytes": 1 << 30}, "eat_memory").cycles[1]

    assert (restart.cause.signal, restart.cause.category) == ("SIGKILL", "out_of_memory")
    assert restart.resources[0].memory_limit_bytes == 1 << 30


@pytest.mark.heavy
def test_a_really_throttled_restart(confined, cluster):
    report = confined({"cpu.cfs_quota_us": 25_000}, "burn_cpu", cluster.state)

    [used] = report.cycles[1].resources
    assert used.cpu_limit_cores == 0.25
    assert 0 < used.cpu_cores < 0.3
    assert used.throttled_s > 0
