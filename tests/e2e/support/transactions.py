"""Bringing a transaction into a state, and asking what state it is in."""
import contextlib
import os
import signal
import subprocess
from pathlib import Path

from rig.machine import wait_until


def hold(user, target, script, *flags):
    """Runs the script as a held transaction, and returns its id."""
    return user.job(target, script, "--hold", *flags).stdout.splitlines()[-1]


def listed(user, *directory):
    return user.canny("status", "--json", *directory).json()["transactions"]


def start_waiting(user, target, script, *flags, **options):
    """Runs the script as a job that then waits. `proceed()` on the result lets it end."""
    job = user.start_job(target, f"{script}\necho waiting; read -r _", *flags, stdin=subprocess.PIPE, **options)

    def proceed():
        job.popen.stdin.write(b"\n")
        return job
    job.proceed = proceed
    return job.wait_for("waiting")


def descendants(pid):
    found = [pid]
    for parent in found:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            for children in Path(f"/proc/{parent}/task").glob("*/children"):
                found += map(int, children.read_text().split())
    return found


def kill_all(process):
    """Kills a command with all that it started, as the end of a Slurm job or of a node does."""
    if process.popen.poll() is None:
        pids = descendants(process.pid)
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)
    return process.wait(None)


def erase(scratch):
    """Empties scratch, as a site does when a job ends."""
    def remove():
        for line in Path("/proc/self/mounts").read_text().splitlines():
            if Path(line.split()[1]).is_relative_to(scratch):
                subprocess.run(["umount", "--lazy", "--no-canonicalize", line.split()[1]], stderr=subprocess.DEVNULL)
        return subprocess.run(["find", scratch, "-mindepth", "1", "-delete"], stderr=subprocess.DEVNULL).returncode == 0
    wait_until(remove, what="an empty scratch")
