"""Users, processes and directories inside the emulated NFS machine. doc/testing.md shows how to use them."""
import contextlib
import itertools
import os
import pwd
import time
from pathlib import PurePath

import pytest

from rig import nfs, rpc_counts
from rig.machine import installed_prefix, wait_until
from rig.trees import assert_same_tree

from .commands import Account, Process

VERSIONS = ["4.2", "4.1", "3"]
# Emulation on a busy machine is slow, so this is only there to end a test that hangs.
DEFAULT_TIMEOUT = 180
# One worker runs all of these tests, so that the machine boots once.
ON_NFS = pytest.mark.xdist_group("nfs")


class GuestProcess(Process):
    """`stdout` and `stderr` are the text at the last wait."""

    def __init__(self, machine, command, pid):
        self._machine, self.command, self.pid = machine, command, pid
        self.status, self._out, self._err = None, b"", b""

    def send_signal(self, number):
        self._machine.call("signal", self.pid, int(number))

    def proceed(self):
        """Lets a job of start_paused() go on."""
        self._machine.call("send", self.pid, b"\n")
        return self

    def wait_for(self, text, timeout=DEFAULT_TIMEOUT):
        def appeared():
            ended = self._poll(0.2) is not None
            found = text in self.stdout or text in self.stderr
            assert found or not ended, f"ended with {self.status} without printing {text!r}: {self}"
            return found
        wait_until(appeared, timeout, f"{text!r} from {self.command}")
        return self

    def wait(self, status=0, timeout=DEFAULT_TIMEOUT):
        __tracebackhide__ = True
        deadline = time.monotonic() + timeout
        while self._poll(5) is None:
            assert time.monotonic() < deadline, f"still running after {timeout} s: {self}"
        assert status in (None, self.status), f"exit status {self.status}, not {status}: {self}"
        return self

    def _poll(self, seconds):
        self.status, *outputs = self._machine.call("poll", self.pid, seconds)
        self._out, self._err = map(os.fsencode, outputs)
        return self.status


class GuestAccount(Account):
    """One of the sandbox's users, inside the machine. All paths are the machine's."""

    def __init__(self, machine, name, workdir, scratch):
        entry = pwd.getpwnam(name)
        self._machine, self.name, self.uid, self.gid = machine, name, entry.pw_uid, entry.pw_gid
        self.home, self.cwd = workdir / f"home-{name}", workdir
        self.env = {"PATH": f"{installed_prefix()}/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8",
                    "USER": name, "LOGNAME": name, "HOME": self.home, "TMPDIR": scratch}

    def mkdir(self, path):
        self.run("mkdir", path)
        return path

    def start(self, *command, cwd=None, env=None, stdin=b""):
        """With None as `stdin`, the input is what proceed() sends."""
        words = [str(word) for word in ("env", "-C", cwd or self.cwd, *command)]
        variables = {name: str(value) for name, value in {**self.env, **(env or {})}.items()}
        pid = self._machine.call("start", words, variables, self.uid, self.gid, os.getgrouplist(self.name, self.gid),
                                 None if stdin is None else os.fsencode(stdin))
        return GuestProcess(self._machine, words, pid)

    def run(self, *command, timeout=DEFAULT_TIMEOUT, **options):
        __tracebackhide__ = True
        return super().run(*command, timeout=timeout, **options)

    def job(self, *arguments, timeout=DEFAULT_TIMEOUT, **options):
        __tracebackhide__ = True
        return super().job(*arguments, timeout=timeout, **options)

    def start_paused(self, target, before, after, *flags):
        """Starts a job that runs `before`, and `after` once proceed() is called. The result has the job's `id`."""
        script = f'{before}\necho "$CANNY_TXN paused"; read -r _\n{after}'
        job = self.start_job(target, script, *flags, stdin=None).wait_for(" paused\n")
        job.id = job.stdout.split()[-2]
        return job


class Nfs:
    """One test's empty directory on the export, which is alice's, and its users.

    The directory is `mnt` on the first client, `mnt2` on the second, and `back` on the server's own disk. Prepare
    and judge through `back`, which has no cache and does not squash root. `workdir` and `scratch` are local.
    """

    _numbers = itertools.count()

    def __init__(self, machine, variant):
        name = f"test{next(self._numbers)}"
        self._machine = machine
        self.mnt, self.mnt2 = (nfs.mount_point(client, variant) / name for client in (1, 2))
        self.back, self.workdir = nfs.EXPORT / name, nfs.LOCAL / name
        self.scratch = self.workdir / "scratch"
        self.root, self.alice, self.bob = users = [GuestAccount(machine, user, self.workdir, self.scratch)
                                                   for user in ("root", "alice", "bob")]
        self.root.sh(f"""mkdir -m 1777 {self.workdir} {self.scratch}; mkdir {self.back} "$@"
                         chown alice: {self.back} {self.alice.home}; chown bob: {self.bob.home}""",
                     *(user.home for user in users), cwd=PurePath("/"))

    def snapshot(self, path, **options):
        return self._machine.call("snapshot", str(path), **options)

    def run_as_root(self, script, directory):
        self.root.sh(script, cwd=directory)

    def names(self, path):
        return self._machine.call("names", str(path))

    def read(self, path):
        return self.root.run("cat", path).stdout

    def assert_same_tree(self, actual, expected, **options):
        """Each is a directory or a snapshot."""
        __tracebackhide__ = True
        assert_same_tree(*(tree if isinstance(tree, dict) else self.snapshot(tree, **options)
                           for tree in (actual, expected)))

    def assert_clean(self):
        """No process, no scratch file and no hidden name is left."""
        self._wait_for_processes()
        assert self.names(self.scratch) == []
        assert [name for name in self.names(self.back) if ".canny-" in name] == []

    def wait_until_shipped(self, text):
        """Waits until the server has a file with this text, under any name."""
        self.root.sh('until grep -rqs "$1" "$2"; do sleep 0.2; done', text, self.back)

    def count_rpcs(self, action):
        """Calls the function, and returns a Counter of the requests that the first client has sent meanwhile."""
        def so_far():
            return rpc_counts.parse(self.read("/proc/self/mountstats"), self.mnt.parent)
        before = so_far()
        action()
        return so_far() - before

    @contextlib.contextmanager
    def outage(self):
        """The first client's packets get no answer."""
        self.root.run("tc", "qdisc", "add", "dev", "link1", "root", "netem", "loss", "100%")
        try:
            yield
        finally:
            self.root.run("tc", "qdisc", "del", "dev", "link1", "root")
            # TCP has backed off, and a soft mount fails until it tries again.
            self.alice.sh('until stat --file-system "$1"; do sleep 0.2; done', self.mnt.parent)

    def kill_all(self):
        """Kills every process of this test at the same moment, as the end of a Slurm job does."""
        self._machine.call("kill_all")
        self._wait_for_processes()

    def close(self):
        self.kill_all()
        self._machine.call("forget_all")

    def _wait_for_processes(self):
        wait_until(lambda: not self._machine.call("running"), 60, "the test's processes to end")
