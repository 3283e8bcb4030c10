"""Times one way of one scenario on fresh storage, and checks its result."""
import contextlib
import gzip
import json
import os
import shutil
import subprocess
import tempfile
import time
from typing import NamedTuple

from rig.machine import installed_prefix, new_directory
from rig.slurm import Slurm
from rig.storage import Gluster, SlowFs

from . import inputs

TIMED_OUT = (124, 137, -9)


class WrongResult(Exception):
    pass


class Sample(NamedTuple):
    seconds: float
    peak_mb: float  # resident, of the largest process
    hedged: float  # the fraction of its bytes that canny sent twice


def hedged_fraction(home):
    for path in home.glob(".local/state/canny/receipts/*.gz"):
        with gzip.open(path) as record:
            figures = json.loads(record.readline())["statistics"]
        return figures["hedged_bytes"] / max(figures["bytes"], 1)
    return 0


def mount(scenario, top, stack):
    """Returns the scripts' variables, and what goes before each command."""
    if scenario.storage == "slowfs":
        storage = stack.enter_context(SlowFs(**scenario.settings))
        return {"MNT": storage.mnt, "BACK": storage.back}, []
    if scenario.storage == "gluster":
        volume = stack.enter_context(Gluster(**scenario.settings))
        return {"MNT": volume.mnt, "BACK": volume.mnt2}, []
    disk = {"MNT": top / "disk", "BACK": top / "disk"}
    disk["MNT"].mkdir()
    if scenario.storage == "disk":
        return disk, []
    cluster = stack.enter_context(Slurm(f"required {installed_prefix()}/lib/slurm/spank_canny.so"))
    return {**disk, **cluster.env}, cluster.enter


def measure(scenario, way, tiny, limit=0):
    """Returns a Sample, or None if it took longer than the limit."""
    with contextlib.ExitStack() as stack:
        top = new_directory("bench")
        # ext4 without a journal is slow to create files for a minute after a deletion, so those go with the sandbox.
        if scenario.storage != "disk":
            stack.callback(shutil.rmtree, top)
        variables, enter = mount(scenario, top, stack)
        # A new home, so that canny remembers nothing of the storage.
        env = {"PATH": f"{installed_prefix()}/bin:/usr/sbin:/usr/bin", "HOME": top, "TMPDIR": top / "scratch",
               "INPUT": inputs.prepare(scenario.input, tiny), "SCALE": str(inputs.scale(tiny)),
               "LOCAL": stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")), **variables}
        env["TMPDIR"].mkdir()

        def bash(script, under=(), allowed=()):
            done = subprocess.run([*enter, "env", "-C", top, *under, "bash", "-euo", "pipefail", "-c", script], env=env,
                                  stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
            if done.returncode not in (0, *allowed):
                raise WrongResult(f"{script}\n{done.stdout[-2000:]}")
            return done.returncode == 0

        bash(scenario.setup)
        os.sync()
        timers = ["time", "-qf", "%M", "-o", top / "peak", "timeout", "--signal=KILL", str(limit)]
        start = time.monotonic()
        if not bash(scenario.ways[way], timers, TIMED_OUT if limit else ()):
            return None
        seconds = time.monotonic() - start
        bash(scenario.check)
        return Sample(seconds, int((top / "peak").read_text()) * 1024 / 1e6, hedged_fraction(top))
