"""Submitting jobs to the rig's Slurm, and asking what became of them."""
import contextlib
import re
import subprocess

from rig.machine import wait_until

UNDER_WAY = ("PENDING", "CONFIGURING", "RUNNING", "COMPLETING")
# A job that hides Slurm's verdict from canny. It writes `ready-JOB` beside the target once it waits.
TRAPS_TERM = "trap 'exit 0' TERM; echo partial >result; touch ../ready-$SLURM_JOB_ID; sleep 300 & wait"


def slurm_release():
    """Such as (22, 5)."""
    return tuple(map(int, subprocess.check_output(["slurmd", "-V"], text=True).split()[-1].split(".")[:2]))


@contextlib.contextmanager
def bound_on_node(slurm, source, place):
    """Covers a path on the first node."""
    subprocess.run([*slurm.on_node("n1"), "mount", "--bind", source, place], check=True)
    try:
        yield
    finally:
        subprocess.run([*slurm.on_node("n1"), "umount", "--lazy", place], check=True)


class Login:
    """A user on the cluster's login node, whose commands start in one directory."""

    def __init__(self, account, slurm, directory):
        self.user = account.on(slurm)
        self.user.cwd = directory
        self.run, self.sh, self.canny = self.user.run, self.user.sh, self.user.canny
        self.logs = account.home
        self._workdir = account.cwd

    def srun(self, *flags, script, **options):
        __tracebackhide__ = True
        return self.run("srun", *flags, "bash", "-euc", script, **options)

    def sbatch(self, *flags, script, **options):
        """Submits a bash script and returns the job's id. The log lies outside the target unless -o is given."""
        done = self.run("sbatch", "--parsable", "-o", self.logs / "%j.log", *flags,
                        stdin=f"#!/bin/bash -eu\n{script}\n", **options)
        return done.stdout.strip()

    def log(self, job):
        return (self.logs / f"{self.record(job)['JobId']}.log").read_text()

    def record(self, job):
        return dict(re.findall(r"(\S+?)=(\S*)", self.run("scontrol", "show", "job", job).stdout))

    def await_ready(self, job):
        wait_until((self._workdir / f"ready-{job}").exists, what=f"job {job} to start")
        return job

    def ending(self, job, timeout=60):
        """Waits for the job's end, and returns its state."""
        def ended():
            record = self.record(job)
            # Between a requeue and the next attempt, the job passes through other states.
            return record["JobState"] not in (*UNDER_WAY, "REQUEUED") and record["JobState"]
        return wait_until(ended, timeout, f"job {job} to end")

    def queue(self):
        return self.run("squeue", "--noheader", "--format=%i").stdout.split()
