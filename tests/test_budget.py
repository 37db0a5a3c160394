import subprocess
import sys

import pytest

from dsvm.budget import memory_limits

UNLIMITED = 9223372036854771712  # as version 1 of cgroups writes it
MACHINES = {
    "a SLURM job": (
        "0::/system.slice/slurmstepd.scope/job_7/step_0/user/task_0",
        {
            "system.slice/slurmstepd.scope/job_7/step_0/user/task_0/memory.max": "max",
            "system.slice/slurmstepd.scope/job_7/memory.max": 2**30,
            "system.slice/slurmstepd.scope/job_8/memory.max": 2**20,
            "system.slice/memory.max": 2**35,
        },
    ),
    "a SLURM job, version 1": (
        "5:cpu,cpuacct:/other\n4:memory:/slurm/uid_1/job_7/step_0\n0::/",
        {
            "memory/slurm/uid_1/job_7/step_0/memory.limit_in_bytes": UNLIMITED,
            "memory/slurm/uid_1/job_7/memory.limit_in_bytes": 2**30,
            "memory/other/memory.limit_in_bytes": 2**20,
        },
    ),
    "a systemd unit": (
        "0::/system.slice/a:b.service",
        {
            "system.slice/a:b.service/memory.max": 2**31,
            "system.slice/a:b.service/memory.high": 2**30,
        },
    ),
    "a container": ("0::/", {"memory.max": 2**30}),
    "a container that sees the host's path": (
        "4:memory:/docker/0123",
        {"memory/memory.limit_in_bytes": 2**30},
    ),
}


@pytest.mark.parametrize("machine", MACHINES)
def test_the_limit_is_the_least_of_the_own_cgroup_and_those_above_it(tmp_path, machine):
    membership, limits = MACHINES[machine]
    files = {f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()}
    for name, content in {"proc/self/cgroup": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert min(memory_limits(tmp_path)) == 2**30


@pytest.mark.skipif(sys.platform != "linux", reason="the limits are Linux's")
def test_the_default_budget_is_70_percent_of_rlimit_rss():
    script = (
        "import resource; from dsvm.budget import default_memory\n"
        "resource.setrlimit(resource.RLIMIT_RSS, (800_000_000, resource.RLIM_INFINITY))\n"
        "print(default_memory())"
    )
    assert int(subprocess.check_output([sys.executable, "-c", script])) == 560_000_000
