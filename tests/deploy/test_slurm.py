"""deploy/slurm on a real SLURM of one node."""

import os
import re
import time
from contextlib import suppress

import psutil
import pytest

from tests.deploy.sandbox import DEPLOY, assert_optimal, require, sandbox, until, write_store

pytestmark = pytest.mark.slow

CONFIGURATION = """
ClusterName=test
SlurmctldHost=node
SlurmUser=root
AuthInfo=socket={folder}/munge,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
KillWait=5
NodeName=node CPUs=4 RealMemory=16000
PartitionName=all Nodes=node Default=YES State=UP
"""


@pytest.fixture
def slurm(tmp_path_factory):
    require("munged", "slurmctld", "slurmd", "sbatch", "openssl")
    folder = tmp_path_factory.mktemp("slurm")  # short, as a socket's path must be
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
    (folder / "key").write_bytes(os.urandom(128))
    (folder / "key").chmod(0o600)
    for name in ("state", "spool"):
        (folder / name).mkdir()
    with sandbox(folder) as box:
        box.environment["SLURM_CONF"] = str(folder / "slurm.conf")
        files = [f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed")]
        box.start("munged", "-F", "--force", f"--socket={folder}/munge", *files, log="munged.log")
        until((folder / "munge").exists)
        box.start("slurmctld", "-D", log="slurmctld.log")
        box.start("slurmd", "-D", log="slurmd.log")
        until(lambda: "idle" in box.run("sinfo", "-h", "-o%T"), 30)
        yield box


def workers(box):
    """The processes that the nannies in this sandbox have spawned."""
    found = []
    for root in (box.init, *(psutil.Process(it.pid) for it in box.started if it.poll() is None)):
        for process in root.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if "--multiprocessing-fork" in process.cmdline():
                    found.append(process)
    return found


def test_a_job_at_its_walltime_checkpoints_and_goes_on_when_requeued(slurm):
    objective = write_store(slurm.folder / "train.zarr", 20_000)
    size = ["--nodes=1", "--ntasks-per-node=2", "--cpus-per-task=1", "--mem=6G"]
    script = [DEPLOY / "slurm/train.sbatch", "train.zarr", "model.zarr"]
    job = slurm.run("sbatch", "--parsable", "--output=job.log", *size, *script).strip()
    until(lambda: "round 1:" in slurm.read("job.log"))
    for process in workers(slurm):  # so that the fit outlasts the walltime, on any machine
        process.suspend()
    slurm.run("scontrol", "update", f"JobId={job}", "TimeLimit=5")  # SLURM looks every 30 s
    until(lambda: "requeueing" in slurm.read("job.log"))
    slurm.run("scontrol", "update", f"JobId={job}", "TimeLimit=60")
    assert not (slurm.folder / "model.zarr/zarr.json").exists()
    until(lambda: time.sleep(1) or not slurm.run("squeue", "-h"), 180)
    assert re.search(r"COMPLETED.*Restarts=1", slurm.run("scontrol", "-o", "show", "job", job))
    assert slurm.read("job.log").count("round 1:") == 1
    assert_optimal(slurm.folder / "model.zarr", objective)
    assert not list(slurm.folder.glob(".dsvm-job.*"))


def test_jobqueue_submits_more_jobs_for_a_busy_fit_and_cancels_them_after(slurm):
    pytest.importorskip("dask_jobqueue")
    objective = write_store(slurm.folder / "train.zarr", 60_000)
    command = ["python", DEPLOY / "slurm/adaptive.py", "train.zarr", "model.zarr"]
    script = slurm.start(*command, "--jobs=2", "--cores=1", "--memory=2GB", log="adaptive.log")
    until(lambda: "round 1:" in slurm.read("adaptive.log") or script.poll() is not None)
    first = min(workers(slurm), key=psutil.Process.create_time)
    deadline = time.monotonic() + 90
    # A slow worker, so that the fit lasts until a second job has started.
    while "Registered to" not in slurm.read("slurm-2.out") and script.poll() is None:
        assert time.monotonic() < deadline
        first.suspend()
        time.sleep(1)
        first.resume()
        time.sleep(0.02)
    assert script.wait(120) == 0
    history = assert_optimal(slurm.folder / "model.zarr", objective).history_
    assert (len(history[-1].workers), history[-1].lost_workers) == (2, 0)
    until(lambda: not slurm.run("squeue", "-h"), 30)
