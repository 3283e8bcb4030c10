"""Bringing a transaction into a state, and asking what state it is in."""
import contextlib
import os
import signal
import subprocess
from pathlib import Path

from rig import s3_proxy
from rig.machine import wait_until
from rig.trees import names


def hold(user, target, script, *flags):
    """Runs the script as a held transaction, and returns its id."""
    return user.job(target, script, "--hold", *flags).stdout.splitlines()[-1]


def listed(user, *directory):
    return user.canny("status", "--json", *directory).json()["transactions"]


def start_waiting(user, target, script, *flags, **options):
    """Runs the script as a job that then waits. `proceed()` on the result lets it end."""
    job = user.start_job(target, f"{script}\necho waiting; read -r _", *flags, stdin=subprocess.PIPE, **options)
    return _with_proceed(job).wait_for("waiting")


def start_paused(user, target, before, after, *flags, **options):
    """Starts a job that runs `before`, and `after` once proceed() is called. The result has the job's `id`."""
    script = f'{before}\necho "$CANNY_TXN paused"; read -r _\n{after}'
    job = user.start_job(target, script, *flags, stdin=subprocess.PIPE, **options).wait_for(" paused\n")
    job.id = job.stdout.split()[-2]
    return _with_proceed(job)


def _with_proceed(job):
    def proceed():
        job.popen.stdin.write(b"\n")
        return job
    job.proceed = proceed
    return job


def wait_until_shipped(directory, text):
    """Returns the path of a file below the directory, under any name, once it has exactly this line."""
    def find():
        return subprocess.run(["grep", "-rlsx", text, directory], capture_output=True, text=True).stdout
    wait_until(find, what=f"{text!r} to ship")
    return Path(find().splitlines()[0])


def visible(directory):
    """The names below the directory that are not canny's own."""
    return [name for name in names(directory) if ".canny-" not in name]


def manifests(*targets):
    """Their names, which are STATE@OWNER."""
    try:
        return {name for target in targets for directory in target.glob(".canny-" + "?" * 12 + "*")
                if directory.name.count("-") == 1 and directory.is_dir()
                for name in os.listdir(directory) if "@" in name}
    except OSError:
        return set()


def stop_at(state, job, *targets):
    """Returns as soon as a manifest is in this state."""
    while not any(name.startswith(state) for name in manifests(*targets)):
        assert job.popen.poll() is None, f"never saw {state}: {job}"


def descendants(pid):
    found = [pid]
    for parent in found:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            for children in Path(f"/proc/{parent}/task").glob("*/children"):
                found += map(int, children.read_text().split())
    return found


def signal_all(process, number):
    for pid in descendants(process.pid):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def kill_all(process):
    """Kills a command with all that it started, as the end of a Slurm job or of a node does."""
    if process.popen.poll() is None:
        pids = descendants(process.pid)
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)
    return process.wait(None)


def kill_at(proxy, start, matches=lambda request: True, skip=0, takes_effect=False):
    """Kills the command that start() begins while it waits for an S3 request. Returns whether it came that far."""
    pause = proxy.pause(then=s3_proxy.lose_reply if takes_effect else s3_proxy.reset)
    rule = proxy.on(pause, matches, skip)
    # A second copy of that request must not let the command go on.
    proxy.always(proxy.pause(then=s3_proxy.reset), lambda request: rule.hits)
    process = start()
    wait_until(lambda: rule.hits or process.popen.poll() is not None, 120, "the request")
    assert kill_all(process).status in (0, -signal.SIGKILL), process
    proxy.clear()
    proxy.settle()
    return process.status != 0


def erase(scratch):
    """Empties scratch, as a site does when a job ends."""
    def remove():
        for line in Path("/proc/self/mounts").read_text().splitlines():
            if Path(line.split()[1]).is_relative_to(scratch):
                subprocess.run(["umount", "--lazy", "--no-canonicalize", line.split()[1]], stderr=subprocess.DEVNULL)
        return subprocess.run(["find", scratch, "-mindepth", "1", "-delete"], stderr=subprocess.DEVNULL).returncode == 0
    wait_until(remove, what="an empty scratch")
