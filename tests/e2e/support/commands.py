"""Running commands as one of the sandbox's users."""
import copy
import json
import os
import pwd
import subprocess
import threading
from pathlib import Path

from rig.machine import installed_prefix, wait_until

PROJECT_GID = 61000
SANITIZER_VARIABLES = ("ASAN_OPTIONS", "TSAN_OPTIONS", "UBSAN_OPTIONS")


def sanitizer_reports():
    """A sanitized program reports here, so that a finding shows whichever process made it, and however that ended."""
    return Path(os.environ["RIG_SANDBOX"]) / "sanitizer-reports"


class Process:
    """A started command, in a session of its own. `stdout` and `stderr` are the text so far."""

    def __init__(self, command, stdin=b"", **options):
        self.command = command
        feeds = isinstance(stdin, (bytes, str))
        self.popen = subprocess.Popen(command, stdin=subprocess.PIPE if feeds else stdin, bufsize=0,
                                      stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True,
                                      **options)
        self.pid = self.popen.pid
        self.status = None
        self._out, self._err = bytearray(), bytearray()
        chores = [(_collect, self.popen.stdout, self._out), (_collect, self.popen.stderr, self._err)]
        if feeds:
            chores.append((_feed, self.popen.stdin, os.fsencode(stdin)))
        self._threads = [threading.Thread(target=chore, args=args, daemon=True) for chore, *args in chores]
        for thread in self._threads:
            thread.start()

    @property
    def stdout(self):
        return os.fsdecode(bytes(self._out))

    @property
    def stderr(self):
        return os.fsdecode(bytes(self._err))

    def json(self):
        return json.loads(self.stdout)

    def send_signal(self, number):
        self.popen.send_signal(number)

    def wait_for(self, text, timeout=30):
        """Waits until the text has appeared on stdout or stderr."""
        def appeared():
            ended = not any(thread.is_alive() for thread in self._threads)
            found = text in self.stdout or text in self.stderr
            assert found or not ended, f"ended without printing {text!r}: {self}"
            return found
        wait_until(appeared, timeout, f"{text!r} from {self.command}")
        return self

    def wait(self, status=0, timeout=120):
        """Waits for the end and asserts the status: negative for a signal, None for any."""
        __tracebackhide__ = True
        try:
            self.status = self.popen.wait(timeout)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"still running after {timeout} s: {self}") from None
        for thread in self._threads:
            thread.join(1)  # bounded, since an orphan may keep a pipe open
        assert ": runtime error: " not in self.stderr, self  # beside ASan, GCC's UBSan ignores log_path
        assert status in (None, self.status), f"exit status {self.status}, not {status}: {self}"
        return self

    def __repr__(self):
        return f"{self.command}\n--- stdout\n{self.stdout[-3000:]}\n--- stderr\n{self.stderr[-3000:]}"


def _collect(pipe, into):
    with pipe:
        while chunk := pipe.read(1 << 16):
            into += chunk


def _feed(pipe, data):
    try:
        with open(pipe.fileno(), "wb", closefd=False) as buffered:
            buffered.write(data)
    except BrokenPipeError:
        pass
    pipe.close()


class Account:
    """A user with a clean environment: an empty home, $TMPDIR as scratch, and the installed canny on $PATH."""

    def __init__(self, name, workdir, scratch):
        entry = pwd.getpwnam(name)
        self.name, self.uid, self.gid = name, entry.pw_uid, entry.pw_gid
        self.home = self.mkdir(workdir / f"home-{name}")
        self.cwd = workdir
        self.env = {
            "PATH": f"{installed_prefix()}/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8",
            "USER": name, "LOGNAME": name, "HOME": self.home, "TMPDIR": scratch,
            "XDG_STATE_HOME": self.home / ".local/state", "XDG_CONFIG_HOME": self.home / ".config",
            **{name: f"{os.environ.get(name, '')} log_path={sanitizer_reports()}/log" for name in SANITIZER_VARIABLES}}
        self._enter = []

    def on(self, slurm):
        """The same user, logged in to the cluster."""
        login = copy.copy(self)
        login.env, login._enter = {**self.env, **slurm.env}, slurm.enter
        return login

    def mkdir(self, path, mode=0o755, group=None):
        """Makes a directory that belongs to this user."""
        path.mkdir()
        os.chown(path, self.uid, self.gid if group is None else group)
        path.chmod(mode)
        return path

    def start(self, *command, cwd=None, env=None, stdin=b"", **options):
        """A variable set to None is removed. `stdin` is the input itself, a file or a descriptor."""
        become = ["setpriv", f"--reuid={self.uid}", f"--regid={self.gid}", "--init-groups"]
        words = [word if isinstance(word, bytes) else str(word)
                 for word in (*self._enter, *become, "env", "-C", cwd or self.cwd, *command)]
        variables = {name: str(value) for name, value in {**self.env, **(env or {})}.items() if value is not None}
        return Process(words, stdin, env=variables, **options)

    def run(self, *command, status=0, timeout=120, **options):
        __tracebackhide__ = True
        return self.start(*command, **options).wait(status, timeout)

    def sh(self, script, *arguments, **options):
        __tracebackhide__ = True
        return self.run(*_bash(script), *arguments, **options)

    def canny(self, *arguments, **options):
        __tracebackhide__ = True
        return self.run("canny", *arguments, **options)

    def start_job(self, target, script, *flags, **options):
        """Starts a bash script under `canny run`, in the target."""
        if not str(target).startswith("s3://"):
            options.setdefault("cwd", target)
        return self.start("canny", "run", "-t", target, *flags, "--", *_bash(script), **options)

    def job(self, target, script, *flags, status=0, timeout=120, **options):
        __tracebackhide__ = True
        return self.start_job(target, script, *flags, **options).wait(status, timeout)


def _bash(script):
    return "bash", "-euo", "pipefail", "-c", script, "script"
