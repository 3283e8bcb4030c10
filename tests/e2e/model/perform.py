"""Performs operations in the working directory, and prints what each gave.

usage: python3 -m model.perform view|local|plain <OPERATIONS
An operation is a tuple: the name of one of Performer's methods, and its arguments.
"""
import ast
import contextlib
import ctypes
import errno
import fcntl
import hashlib
import mmap
import os
import random
import re
import signal
import socket
import stat
import struct
import subprocess
import sys
import time

LIBC = ctypes.CDLL(None, use_errno=True)
AT_FDCWD = -100
AT_SYMLINK_NOFOLLOW, AT_EMPTY_PATH, AT_STATX_FORCE_SYNC = 0x100, 0x1000, 0x2000
STATX_BASIC_STATS = 0x7ff
# Times before this were set on purpose, and are compared exactly.
RECENT_NS = 1_500_000_000 * 10**9


def pattern(length, seed):
    """Has no zero byte, so it cannot be mistaken for a hole."""
    return random.Random(seed).randbytes(length).replace(b"\0", b"\1")


def digest(data):
    return len(data), hashlib.sha1(data).hexdigest()[:8]


def describe(status):
    """What must agree. A user namespace shows all other users as one."""
    size = None if stat.S_ISDIR(status.st_mode) else status.st_size
    ids = (status.st_uid, status.st_gid)
    owner = ids if os.getuid() == 0 else (ids[0] == os.getuid(), ids[1] == os.getgid())
    return stat.filemode(status.st_mode), status.st_nlink, size, owner, min(status.st_mtime_ns, RECENT_NS)


def call_libc(function, *arguments):
    if function(*arguments) != 0:
        raise OSError(ctypes.get_errno(), function.__name__)


def open_without_waiting(path, flags, mode=0o777):
    """It must not wait for the other end of a FIFO. But it does wait while local capture holds a lease."""
    while True:
        with contextlib.suppress(BlockingIOError):
            return os.open(path, flags | os.O_NONBLOCK, mode)


def parent_of(pid):
    with open(f"/proc/{pid}/stat") as status:
        return int(status.read().rpartition(")")[2].split()[1])


def stop_without_lease(pid):
    """A process that is stopped while it holds a lease would make the next writer of that file wait for 45 s."""
    def read(path):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError), open(path) as file:
            return file.read()
        return ""
    while True:
        os.kill(pid, signal.SIGSTOP)
        while any(re.search(r"State:\s[RSD]", read(f"/proc/{pid}/task/{task}/status"))
                  for task in os.listdir(f"/proc/{pid}/task")):
            time.sleep(0.001)
        if not re.search(rf"LEASE.* {pid} ", read("/proc/locks")):
            return
        os.kill(pid, signal.SIGCONT)
        time.sleep(0.001)


class Performer:
    """A `file` argument is a path, opened for the one call, or the number of a slot that open() filled."""

    def __init__(self, mode):
        self._in_view, self._is_local = mode == "view", mode == "local"
        self._stopped = None
        self._slots = {}
        self._inodes = {}
        self._mappings = []

    def perform(self, operation):
        self._opened = []
        try:
            return getattr(self, operation[0])(*operation[1:])
        except OSError as error:
            return errno.errorcode[error.errno or errno.ENAMETOOLONG]  # Python itself refuses a socket's long path
        finally:
            for fd in self._opened:
                os.close(fd)

    def _fd(self, file, flags=os.O_RDWR):
        if isinstance(file, int):
            return self._held(file)
        self._opened.append(open_without_waiting(file, flags))
        if stat.S_ISFIFO(os.fstat(self._opened[-1]).st_mode):
            raise OSError(errno.ESPIPE, "a FIFO holds no data")
        return self._opened[-1]

    def _held(self, file):
        if isinstance(file, int) and file not in self._slots:
            raise OSError(errno.EBADF, "empty slot")
        return self._slots.get(file, file)

    def pause(self, seconds):
        self.resume_canny()
        if self._in_view or self._is_local:
            time.sleep(seconds)

    def lose_events(self):
        """Stops canny and fills its queue of inotify events, so that it gets none until the next pause."""
        if self._is_local and not self._stopped:
            self._stopped = parent_of(os.getppid())
            stop_without_lease(self._stopped)
        with open("/proc/sys/fs/inotify/max_queued_events") as limit:
            count = int(limit.read()) if self._is_local else 0
        os.mkdir("flood0")
        for index in range(count // 2):
            os.rename(f"flood{index}", f"flood{index + 1}")
        os.rmdir(f"flood{count // 2}")

    def resume_canny(self):
        if self._stopped:
            os.kill(self._stopped, signal.SIGCONT)
            self._stopped = None

    def checkpoint(self):
        return subprocess.run(["canny", "checkpoint"]).returncode if self._in_view else 0

    def umask(self, mask):
        os.umask(mask)

    # Names

    def create(self, path, mode, length, seed):
        self._opened.append(open_without_waiting(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode))
        return os.write(self._opened[-1], pattern(length, seed))

    def mkdir(self, path, mode):
        os.mkdir(path, mode)

    def mkfifo(self, path):
        os.mkfifo(path)

    def bind(self, path):
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(path)

    def symlink(self, text, path):
        os.symlink(text, path)

    def link(self, existing, path):
        os.link(existing, path, follow_symlinks=False)

    def unlink(self, path):
        os.unlink(path)

    def rmdir(self, path):
        os.rmdir(path)

    def remove_tree(self, path):
        if stat.S_ISDIR(os.lstat(path).st_mode):
            for name in sorted(os.listdir(path)):
                self.remove_tree(f"{path}/{name}")
            return os.rmdir(path)
        return os.unlink(path)

    def rename(self, old, new, how):
        flags = {"replace": 0, "no_replace": 1, "exchange": 2}[how]
        try:
            call_libc(LIBC.renameat2, AT_FDCWD, os.fsencode(old), AT_FDCWD, os.fsencode(new), flags)
        except FileExistsError:
            # POSIX allows either error for a directory that is not empty, and XFS gives this one.
            raise OSError(errno.ENOTEMPTY if how == "replace" else errno.EEXIST, "rename") from None

    # Contents

    def open(self, slot, path, flags):
        fd = self._fd(path, sum(getattr(os, f"O_{flag}") for flag in flags.split()))
        self._opened.remove(fd)
        if slot in self._slots:
            self.close(slot)
        self._slots[slot], self._inodes[slot] = fd, os.fstat(fd).st_ino

    def close(self, slot):
        os.close(self._held(slot))
        del self._slots[slot]

    def write(self, file, offset, length, seed):
        return os.pwrite(self._fd(file, os.O_WRONLY), pattern(length, seed), offset)

    def append(self, path, length, seed):
        return os.write(self._fd(path, os.O_WRONLY | os.O_APPEND), pattern(length, seed))

    def truncate(self, file, size):
        os.ftruncate(self._fd(file, os.O_WRONLY), size)

    def punch(self, file, offset, length):
        keep_size_and_punch = 3
        fd = self._fd(file, os.O_WRONLY)
        # File systems disagree on whether a punch past the end counts as a change.
        if offset < os.fstat(fd).st_size:
            call_libc(LIBC.fallocate, fd, keep_size_and_punch, ctypes.c_long(offset), ctypes.c_long(length))

    def allocate(self, file, offset, length):
        call_libc(LIBC.fallocate, self._fd(file, os.O_WRONLY), 0, ctypes.c_long(offset), ctypes.c_long(length))

    def map_write(self, file, offset, length, seed, final_step):
        fd = self._fd(file)
        size = os.fstat(fd).st_size
        if size > 0 and stat.S_ISREG(os.fstat(fd).st_mode):
            mapping = mmap.mmap(fd, size)
            mapping.seek(offset % size)
            mapping.write(pattern(min(length, size - offset % size), seed))
            self._mappings.append((mapping, offset % size))
            if final_step != "keep":
                getattr(mapping, final_step)()

    def store_again(self, seed):
        """A store to a page that is already dirty moves no time and raises no event."""
        for mapping, start in self._mappings:
            if not mapping.closed and start < mapping.size():
                mapping[start] = pattern(1, seed)[0]

    def rewrite_within_tick(self, path, seed):
        """Keeps the size and the modification time, and is usually too quick to move the change time twice."""
        before = os.stat(path)
        for each in seed, seed + 1:
            os.pwrite(self._fd(path, os.O_WRONLY), pattern(min(before.st_size, 100), each), 0)
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def recreate(self, path, seed):
        """The new file has the old one's size and time, and on ext4 often its inode number."""
        before = os.lstat(path)
        os.unlink(path)
        self.create(path, 0o644, before.st_size if stat.S_ISREG(before.st_mode) else 0, seed)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def copy_range(self, source, offset, length, file, to_offset):
        source, destination = self._fd(source, os.O_RDONLY), self._fd(file, os.O_WRONLY)
        copied = 0
        while count := os.copy_file_range(source, destination, length - copied, offset + copied, to_offset + copied):
            copied += count
        return copied

    def fsync(self, file):
        os.fsync(self._fd(file, os.O_RDONLY))

    def read(self, file, offset, length):
        """Past the kernel's cache, which would hide what canny has."""
        fd = self._fd(file, os.O_RDONLY)
        if self._in_view:
            os.fsync(fd)
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        return digest(os.pread(fd, length, offset))

    def read_sparsely(self, file):
        """As cp does, trusting SEEK_DATA and SEEK_HOLE."""
        fd = self._fd(file, os.O_RDONLY)
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            return None
        os.pread(fd, 1, 0)  # so that a descriptor that cannot read fails wherever the holes are
        data, end = bytearray(os.fstat(fd).st_size), 0
        try:
            while True:
                start = os.lseek(fd, end, os.SEEK_DATA)
                end = os.lseek(fd, start, os.SEEK_HOLE)
                data[start:end] = os.pread(fd, end - start, start)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
        return digest(data)

    def flock(self, file):
        fcntl.flock(self._fd(file, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)

    def lock_range(self, file, kind, start, length):
        """The lock belongs to the open file, so that two slots can be in each other's way."""
        request = struct.pack("hhqqi", getattr(fcntl, f"F_{kind}"), os.SEEK_SET, start, length, 0)
        fcntl.fcntl(self._fd(file), fcntl.F_OFD_SETLK, request)

    def build_and_run(self, path, status):
        self._opened.append(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o755))
        os.write(self._opened[-1], b"#!/bin/sh\nexit %d\n" % status)
        os.close(self._opened.pop())
        return subprocess.run([f"./{path}"]).returncode

    # Attributes

    def chmod(self, file, mode):
        os.chmod(self._held(file), mode)

    def chown(self, path, uid, gid):
        os.lchown(path, uid, gid)

    def utime(self, path, nanoseconds):
        os.utime(path, ns=(nanoseconds, nanoseconds), follow_symlinks=False)

    def set_xattr(self, file, key, value, flags):
        os.setxattr(self._held(file), key, value, flags)

    def remove_xattr(self, file, key):
        os.removexattr(self._held(file), key)

    def set_acl(self, path, kind, permissions):
        """Gives the caller's own group an entry, since a user namespace knows no other."""
        nobody = 0xFFFFFFFF
        entries = [(1, 7, nobody), (4, 5, nobody), (8, permissions, os.getgid()), (16, 7, nobody), (32, 4, nobody)]
        value = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
        os.setxattr(path, f"system.posix_acl_{kind}", value)

    def xattrs(self, file):
        return {key: os.getxattr(self._held(file), key) for key in sorted(os.listxattr(self._held(file)))}

    def stat(self, file):
        """Past the kernel's cache. An open file must also keep its inode number."""
        where = (self._held(file), b"") if isinstance(file, int) else (AT_FDCWD, os.fsencode(file))
        call_libc(LIBC.statx, *where, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_BASIC_STATS,
                  ctypes.create_string_buffer(256))
        status = os.fstat(self._held(file)) if isinstance(file, int) else os.lstat(file)
        return describe(status), self._inodes.get(file, status.st_ino) == status.st_ino

    def same_inode(self, path, other):
        return os.path.samestat(os.lstat(path), os.lstat(other))

    def access(self, path):
        return [os.access(path, mode) for mode in (os.R_OK, os.W_OK, os.X_OK)]

    def readlink(self, path):
        return os.readlink(path)

    def list(self, path):
        return sorted((entry.name, entry.is_dir(follow_symlinks=False), entry.inode() == os.lstat(entry).st_ino)
                      for entry in os.scandir(path))

    def remove_while_listing(self, path):
        """Each entry that stays must be listed once."""
        seen = []
        for entry in os.scandir(path):
            seen.append(entry.name)
            if entry.is_symlink():
                os.unlink(entry)
        return sorted(seen)


if __name__ == "__main__":
    performer = Performer(sys.argv[1])
    try:
        for each in ast.literal_eval(sys.stdin.read()):
            print(ascii(performer.perform(each)), flush=True)
    finally:
        performer.resume_canny()
    os._exit(0)  # with files still open and mapped, as a careless job leaves them
