"""A cluster whose workers each have a network namespace, joined by a bridge. It needs root.

Scripts that use it call `enter` first, so that nothing changes in the machine's own network.
"""

import os
import subprocess
import sys
from contextlib import contextmanager

import dask.config

from tests.clusters import start

HEAD = "10.77.0.1"


def enter():
    """Runs this script again, in namespaces with which all its links and processes end."""
    if os.getpid() != 1:
        unshare = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
        os.execvp("unshare", [*unshare, sys.executable, *sys.orig_argv[1:]])
    shell(f"""
        mkdir -p /run/netns; mount -t tmpfs tmpfs /run/netns
        ip link set lo up; ip link add switch type bridge
        ip address add {HEAD}/24 dev switch; ip link set switch up
    """)


def shell(script):
    assert os.getpid() == 1, "call enter() first"
    path = os.environ["PATH"] + ":/usr/sbin"
    subprocess.run(["sh", "-ec", script], check=True, env={"PATH": path})


def host_of(worker):
    return worker.removeprefix("tcp://").partition(":")[0]


@contextmanager
def cluster(count, memory_limit="4GB", shaping=None):
    """One-thread workers on a fixed port, which their nannies restart.

    `shaping` is a queueing discipline of `tc`, for both directions of each worker's link.
    """
    hosts, processes = [f"10.77.0.{10 + at}" for at in range(count)], []
    for at, host in enumerate(hosts):
        shell(f"""
            ip netns add {host}
            ip link add port{at} type veth peer name eth0 netns {host}
            ip link set port{at} master switch up
            ip -n {host} address add {host}/24 dev eth0
            ip -n {host} link set eth0 up; ip -n {host} link set lo up
        """)
        if shaping:
            shell(f"tc qdisc add dev port{at} root {shaping}")
            shell(f"tc -n {host} qdisc add dev eth0 root {shaping}")
    settings = {"DASK_INTERNAL_INHERIT_CONFIG": dask.config.serialize(dask.config.config)}
    try:
        with start(0, host=HEAD) as client:
            for host in hosts:
                command = ["ip", "netns", "exec", host, sys.executable, "-m", "dask", "worker"]
                command += [client.scheduler.address, f"--host={host}", "--worker-port=9000"]
                command += ["--nthreads=1", f"--memory-limit={memory_limit}", "--no-dashboard"]
                environment = os.environ | settings
                processes.append(
                    subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL)
                )
            client.wait_for_workers(count, timeout=300)
            yield client
    finally:
        for process in processes:
            process.terminate()
        for at, (process, host) in enumerate(zip(processes, hosts, strict=False)):
            process.wait()
            shell(f"ip link delete port{at}; ip netns delete {host}")


@contextmanager
def apart(first, others):
    """Packets between one worker and the others vanish. All still reach the scheduler."""
    pairs = [(host_of(first), host_of(it)) for it in others]
    pairs += [pair[::-1] for pair in pairs]
    for a, b in pairs:
        shell(f"ip -n {a} neighbour replace {b} lladdr 02:00:00:00:00:01 dev eth0 nud permanent")
    try:
        yield
    finally:
        for a, b in pairs:
            shell(f"ip -n {a} neighbour delete {b} dev eth0")
