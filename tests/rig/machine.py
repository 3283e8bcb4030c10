"""The sandbox, the installed program, and the mounts and processes around them."""
import functools
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RIG = Path(__file__).resolve().parent
PROJECT = RIG.parent.parent


def in_sandbox():
    return "RIG_SANDBOX" in os.environ and os.path.exists("/run/sandbox")


def restart_in_sandbox():
    os.execv(RIG / "sandbox", [RIG / "sandbox", sys.executable, *sys.orig_argv[1:]])


def new_directory(prefix):
    """An empty directory that every user can enter, and that goes with the sandbox."""
    path = Path(tempfile.mkdtemp(prefix=f"{prefix}-", dir=os.environ["RIG_SANDBOX"]))
    path.chmod(0o755)
    return path


def build_directory():
    return Path(os.environ.get("BUILD_DIR", PROJECT / "build")).resolve()


def is_sanitized():
    return bool(re.search(r"(?m)^CANNY_SANITIZE:STRING=.", (build_directory() / "CMakeCache.txt").read_text()))


def run_in_build(*command):
    """Throws away what it writes there: CMake would leave root's lists of files in place of the user's."""
    script = """changes=$(mktemp -d /run/build.XXXXXX); mkdir "$changes/upper" "$changes/work"
                mount -t overlay -o "lowerdir=.,upperdir=$changes/upper,workdir=$changes/work" overlay "$0"
                cd "$0"; exec "$@" """
    subprocess.run(["unshare", "--mount", "sh", "-ec", script, build_directory(), *command],
                   cwd=build_directory(), check=True, stdout=subprocess.DEVNULL)


@functools.cache
def installed_prefix():
    """Installs the build, since an ordinary user may be unable to reach the checkout."""
    prefix = new_directory("prefix")
    run_in_build("cmake", "--install", ".", "--prefix", prefix)
    return prefix


def wait_until(condition, timeout=30, what="the condition"):
    """Polls until the condition gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.02)
    return result


def mount_points():
    lines = Path("/proc/self/mountinfo").read_bytes().splitlines()
    unescaped = (re.sub(rb"\\([0-7]{3})", lambda m: bytes([int(m[1], 8)]), line.split()[4]) for line in lines)
    return [Path(os.fsdecode(point)) for point in unescaped]


def unmount_below(directory):
    for point in reversed(mount_points()):
        if point.is_relative_to(directory):
            subprocess.run(["umount", "--lazy", "--no-canonicalize", point], stderr=subprocess.DEVNULL)


def processes():
    """The command line of each living process in the sandbox, by its id."""
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if (entry / "stat").read_bytes().rpartition(b") ")[2][:1] != b"Z":
                found[int(entry.name)] = os.fsdecode((entry / "cmdline").read_bytes()).replace("\0", " ")
        except (FileNotFoundError, ProcessLookupError):
            pass
    return found


class Service:
    """A server with a directory and a process group of its own. It prints `first_line` once it is ready."""

    def __init__(self, directory, command, env, greeting=""):
        self.directory = directory
        self.process = subprocess.Popen(command, env={**os.environ, **env}, start_new_session=True,
                                        stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
        self.process.stdin.write(greeting)
        self.first_line = self.process.stdout.readline()
        if not self.first_line:
            self.stop()
            raise RuntimeError(f"{command} did not start")

    def stop(self):
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.communicate()
        unmount_below(self.directory)
        subprocess.run(["rm", "-rf", "--one-file-system", self.directory], check=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
