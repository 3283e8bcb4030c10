"""Jobs on both nodes of the rig's Slurm."""
import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest

from rig.machine import RIG, new_directory, processes

from .needs import require
from .transactions import erase

MPI = {"UCX_TLS": "sysv,self", "UCX_LOG_LEVEL": "error"}
MODES = pytest.mark.parametrize("mode", ["shared", "per-node"])


def flags(slurm, target, mode):
    """Each node has a scratch directory of its own under this one path."""
    return f"--canny-txn={target}", f"--canny-capture={mode}", f"--canny-scratch={slurm.scratch}", "-N2"


def node_scratch(slurm):
    return [path for node in ("n1", "n2") for path in (slurm.directory / node / "scratch").iterdir()]


def erase_node_scratch(slurm):
    for node in ("n1", "n2"):
        erase(slurm.directory / node / "scratch")


def build_ranks(name="ranks"):
    require("mpicc.mpich")
    program = new_directory("mpi") / name
    subprocess.run(["mpicc.mpich", "-Wall", "-o", program, RIG / f"{name}.c"], check=True)
    return program


@contextlib.contextmanager
def own_client_on_n2(slurm, volume):
    """n2 then reaches the volume's first path through its second client."""
    subprocess.run([*slurm.on_node("n2"), "mount", "--bind", volume.mnt2, volume.mnt], check=True)
    yield
    subprocess.run([*slurm.on_node("n2"), "umount", "--lazy", volume.mnt], check=True)


def first_tasks(target):
    """The pid of the canny that leads each node's tasks in a job on this target, or its script."""
    found = {}
    for pid in processes():
        with contextlib.suppress(OSError):
            words = os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes()).split("\0")
            env = dict(word.partition("=")[::2] for word in words)
            inner = Path(f"/proc/{pid}/status").read_text().split("NSpid:")[1].splitlines()[0].split()[-1]
            if (env.get("SLURM_CANNY_TXN") == str(target) and "SLURM_CANNY_MOUNTER" in env
                    and env.get("SLURM_TASK_PID") == inner):
                found[env["SLURMD_NODENAME"] if env.get("SLURM_STEP_ID", "-5") != "-5" else "script"] = pid
    return found


def kill(pid):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
