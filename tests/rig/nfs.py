"""Linux's own NFS server and two independent clients, in an emulated machine with no network device."""
import ast
import contextlib
import os
import shutil
import subprocess
import threading
from pathlib import PurePath

from .machine import RIG, Service, build_directory, installed_prefix, new_directory

EMULATOR = "qemu-system-x86_64"
SILENCE_SECONDS = 600

# Paths inside the machine, which nfs-guest makes. The disk is XFS, with project quotas.
DISK = PurePath("/nfs/disk")
EXPORT, LOCAL = DISK / "export", DISK / "local"


def mount_point(client, variant):
    """`client` is 1 or 2. `variant` is "4.2", "4.1" or "3", which are hard mounts, or "soft", which is version 3."""
    return PurePath(f"/nfs/client{client}/{variant}")


def prepared_files():
    """What nfs-prepare has fetched."""
    return build_directory() / "nfs"


class NfsMachine(Service):
    """It sees the sandbox's files and users as they are at its start, and what it writes is forgotten."""

    def __init__(self):
        installed_prefix()
        top, prepared = new_directory("nfs"), prepared_files()
        for name in ("nfs-guest", "nfs_agent.py", "trees.py"):
            shutil.copy(RIG / name, top)
        (top / "tools").symlink_to(prepared / "tools")
        (top / "disk").touch()
        os.truncate(top / "disk", 8 << 30)
        subprocess.run(["mkfs.xfs", "-q", top / "disk"], check=True)
        command = [
            EMULATOR, "-accel", "tcg,thread=multi", "-cpu", "max,-avx,-avx2", "-smp", "2", "-m", "2G",
            "-nodefaults", "-nic", "none", "-display", "none", "-no-reboot",
            "-kernel", prepared / "vmlinuz", "-initrd", prepared / "initrd",
            "-append", f"console=ttyS0 quiet panic=-1 mitigations=off RUN={top}",
            "-virtfs", "local,path=/,mount_tag=host,security_model=passthrough,readonly=on,multidevs=remap",
            "-drive", f"file={top}/disk,format=raw,if=virtio,cache=unsafe", "-serial", f"file:{top}/console",
            "-device", "virtio-serial", "-chardev", "stdio,id=agent,signal=off",
            "-device", "virtserialport,chardev=agent,nr=1"]
        self._console = open(top / "console", "w+", errors="replace")
        with self._watchdog():
            super().__init__(top, command, {})

    def call(self, method, *arguments, **keywords):
        """Calls a method of nfs_agent.py's Agent. The arguments and the result are Python literals."""
        with self._watchdog():
            print(ascii((method, arguments, keywords)), file=self.process.stdin)
            reply = self.process.stdout.readline()
            if not reply:
                raise RuntimeError(f"no answer to {method}")
        result, failure = ast.literal_eval(reply)
        assert not failure, failure
        return result

    @contextlib.contextmanager
    def _watchdog(self):
        """Turns a machine that is silent or has stopped into an error that quotes its console."""
        timer = threading.Timer(SILENCE_SECONDS, lambda: self.process.kill())
        timer.start()
        try:
            yield
        except (RuntimeError, BrokenPipeError) as error:
            self._console.seek(0)
            raise RuntimeError(f"the emulated machine has stopped:\n{self._console.read()[-4000:]}") from error
        finally:
            timer.cancel()
