"""Runs inside the emulated machine, and serves the calls of nfs.py over a serial port.

A request is one line, (METHOD, ARGUMENTS, KEYWORDS) as a Python literal. So is a reply, (RESULT, TRACEBACK).
The agent never touches an NFS mount itself, so it goes on answering during an outage.
"""
import ast
import os
import subprocess
import sys
import time
import traceback

import trees

CGROUP = "/run/cgroup/commands"


def _text(fd):
    return os.fsdecode(os.pread(fd, os.fstat(fd).st_size, 0))


class Agent:
    snapshot = staticmethod(trees.snapshot)
    names = staticmethod(trees.names)

    def __init__(self):
        os.mkdir(CGROUP)
        self._members = os.open(f"{CGROUP}/cgroup.procs", os.O_WRONLY)
        self._started = {}

    def start(self, command, env, user, group, groups, stdin):
        """Returns the process's id. With None as `stdin`, its input comes from send()."""
        source, *outputs = (os.open("/run", os.O_TMPFILE | os.O_RDWR | os.O_APPEND, 0o666) for _ in range(3))
        os.write(source, stdin or b"")
        os.lseek(source, 0, os.SEEK_SET)
        process = subprocess.Popen(command, env=env, user=user, group=group, extra_groups=groups, umask=0o022,
                                   stdin=subprocess.PIPE if stdin is None else source, stdout=outputs[0],
                                   stderr=outputs[1], bufsize=0, start_new_session=True,
                                   preexec_fn=lambda: os.write(self._members, b"0"))
        os.close(source)
        self._started[process.pid] = process, outputs
        return process.pid

    def poll(self, pid, seconds):
        """Waits at most so long. Returns the status, which is None while it runs, and stdout and stderr so far."""
        process, outputs = self._started[pid]
        deadline = time.monotonic() + seconds
        while process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.02)
        return process.returncode, *map(_text, outputs)

    def send(self, pid, data):
        self._started[pid][0].stdin.write(data)

    def signal(self, pid, number):
        self._started[pid][0].send_signal(number)

    def kill_all(self):
        """Sends SIGKILL at once to all that start() began, and to their descendants."""
        with open(f"{CGROUP}/cgroup.kill", "w") as switch:
            switch.write("1")

    def running(self):
        with open(f"{CGROUP}/cgroup.procs") as members:
            return members.read().split()

    def forget_all(self):
        for process, outputs in self._started.values():
            process.poll()
            for fd in outputs:
                os.close(fd)
        self._started.clear()


def serve(port):
    agent = Agent()
    fd = os.open(port, os.O_RDWR)
    with open(fd) as requests, open(fd, "w", closefd=False) as replies:
        print("ready", file=replies, flush=True)
        for request in requests:
            method, arguments, keywords = ast.literal_eval(request)
            try:
                reply = getattr(agent, method)(*arguments, **keywords), None
            except Exception:
                reply = None, traceback.format_exc()
            print(ascii(reply), file=replies, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
