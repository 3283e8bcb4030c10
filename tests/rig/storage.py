"""File systems to use as target or scratch."""
import os
import shutil
import subprocess

from .machine import RIG, Service, build_directory, new_directory


class SlowFs(Service):
    """Behaves like loaded NFS at `mnt`; `back` shows the same files with no delay.

    Each keyword becomes a SLOWFS_ variable: rtt_us, mbps, slots, quota_mb, quota_files, tail_every, tail_mbps,
    all_users, root_squash, refuse_links, refuse_locks, stale_s. Given another one's `back`, it is a second client.
    """

    def __init__(self, back=None, **settings):
        top = new_directory("slowfs")
        subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755,size=80%", "tmpfs", top], check=True)
        self.mnt, self.back = top / "mnt", back or top / "back"
        self.mnt.mkdir()
        self.back.mkdir(exist_ok=True)
        self.back.chmod(0o777)
        env = {f"SLOWFS_{name.upper()}": str(float(value)) for name, value in settings.items()}
        super().__init__(top, [build_directory() / "tests/slowfs", self.back, self.mnt], env, greeting="\n")

    def counters(self):
        """round_trips, bytes_read, bytes_written and files_created, since the mount."""
        return {name: int(value) for name, value in (word.split("=") for word in self._ask("count").split())}

    def lift_quota(self):
        self._ask("lift-quota")

    def lift_bandwidth(self):
        self._ask("lift-bandwidth")

    def fail(self):
        """From now on every request fails with EIO, as on a soft mount whose server is gone."""
        self._ask("fail")

    def hang(self):
        """From now on every request blocks, and not even SIGKILL ends its caller until resume(), fail() or stop()."""
        self._ask("hang")

    def resume(self):
        self._ask("resume")

    def _ask(self, command):
        print(command, file=self.process.stdin)
        return self.process.stdout.readline()


class Gluster(Service):
    """A real GlusterFS volume with two independent clients, `mnt` and `mnt2`."""

    def __init__(self, delay_us=0):
        top = new_directory("gluster")
        self.mnt, self.mnt2 = top / "mnt1", top / "mnt2"
        self.bricks = [top / "brick1", top / "brick2"]
        super().__init__(top, [RIG / "gluster-serve", top], {"GLUSTER_DELAY_US": str(delay_us)})
        self.mnt.chmod(0o777)


def mount_small_disk(point, kind, room):
    """Mounts a new tmpfs, ext4, xfs or btrfs with about `room` bytes free, writable by all."""
    point.mkdir()
    if kind == "tmpfs":
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={room}", "tmpfs", point], check=True)
    else:
        # mkfs.xfs makes nothing under 300 MB, so a file takes up the excess. Unless btrfs mixes data and
        # metadata, that file leaves no room for the latter.
        image = point.with_suffix(".img")
        image.touch()
        os.truncate(image, room + (300 << 20))
        options = {"ext4": ["-m0", "-b4096", "-i4096"], "xfs": [], "btrfs": ["--mixed"]}[kind]
        subprocess.run([f"mkfs.{kind}", "-q", *options, image], check=True, stdout=subprocess.DEVNULL)
        subprocess.run(["mount", "-o", "loop", image, point], check=True)
        image.unlink()
        with open(point / "filler", "wb") as filler:
            os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(point).free - room)
        subprocess.run(["sync", "--file-system", point], check=True)
    point.chmod(0o1777)
