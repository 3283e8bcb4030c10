"""A program that makes random calls in its working directory, and prints what each one did.

usage: random_calls.py SEED COUNT [switch]
With `switch`, root makes each call as one of several users. The same arguments always give the same calls.
"""
import errno
import os
import random
import stat
import struct
import sys

USERS = [(0, 0, []), (61001, 61001, [61000]), (61002, 61002, [61000]), (61003, 61003, []), (61003, 61000, [])]
DIRECTORIES = [".", "open", "sticky", "project", "acl", "closed", "readable", "open/a", "project/a", "acl/a"]
NAMES = ["a", "b", "c.log", "bobs", "shared", "program"]
MODES = [0o777, 0o755, 0o700, 0o666, 0o664, 0o644, 0o600, 0o444, 0o2775, 0o2666, 0o1777, 0o4777, 0o6777, 0o750]

# Root runs this in an empty directory.
SETUP = """
    umask 0; chmod 777 .; mkdir open sticky project acl closed readable; chown bob: *
    for directory in *; do
        for name in bobs shared program; do echo old >$directory/$name; done
        chown bob:project $directory/*; (cd $directory; chmod 644 bobs; chmod 660 shared; chmod 6777 program)
    done
    echo old >project/b; chown alice:project project/b; chmod 740 project/b
    echo old >acl/b; chown alice: acl/b; setfacl -m u:carol:rw acl/b
    chmod 1777 sticky; chgrp project project; chmod 2770 project; chmod 700 closed; chmod 755 readable
    chmod 750 acl; setfacl -m u:alice:rwx,u:carol:rwx,d:u:alice:rwx,d:g:project:rx acl"""


def acl_for(user, mode):
    entries = [(1, mode >> 6 & 7, -1), (2, 6, user), (4, mode >> 3 & 7, -1), (16, 7, -1), (32, mode & 7, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def write(path, flags, mode):
    fd = os.open(path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW | flags, mode)
    os.write(fd, b"new\n")
    os.close(fd)


def allocate(path):
    with open(os.open(path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "wb") as file:
        os.posix_fallocate(file.fileno(), 0, 9)


def read(path):
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
        return file.read()


def describe(path):
    status = os.lstat(path)
    size = status.st_size if stat.S_ISREG(status.st_mode) else None
    return stat.filemode(status.st_mode), status.st_uid, status.st_gid, size


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]


def choose_call(rng, switches):
    path, other = (f"{rng.choice(DIRECTORIES)}/{rng.choice(NAMES)}" for _ in range(2))
    mode, (uid, gid, _) = rng.choice(MODES), rng.choice(USERS)
    if not switches:
        # This avoids what doc/differences.md says about moved entries and about user namespaces.
        other = f"{os.path.dirname(path)}/{os.path.basename(other)}"
        mode, uid, gid = mode | 0o700, os.geteuid(), os.getegid()
    calls = [
        (write, path, os.O_CREAT | os.O_EXCL, mode), (write, path, os.O_CREAT | os.O_TRUNC, mode),
        (write, path, os.O_APPEND, 0), (read, path), (os.truncate, path, 2), (os.mkdir, path, mode),
        (os.mkfifo, path, mode), (os.symlink, "nowhere", path), (os.unlink, path), (os.rmdir, path),
        (os.chmod, path, mode), (os.lchown, path, uid, -1), (os.lchown, path, -1, gid), (os.utime, path),
        (os.utime, path, (5, 5)), (os.setxattr, path, "user.note", b"x"),
        (os.setxattr, path, "system.posix_acl_access", acl_for(uid, mode))]
    if switches:
        calls += [(os.lchown, path, -1, -1), (allocate, path)]
    # Direct files have their own rules for renames and links.
    if not path.endswith(".log") and not other.endswith(".log"):
        calls += [(os.rename, path, other), (os.rename, path, other), (os.link, path, other)]
    return path, rng.choice(calls)


def main(seed, count, *flags):
    rng = random.Random(int(seed))
    switches = "switch" in flags
    for number in range(int(count)):
        path, (function, *arguments) = choose_call(rng, switches)
        uid, gid, groups = rng.choice(USERS)
        os.umask(rng.choice([0, 0o22, 0o77]))
        if switches:
            os.setgroups(groups)
            os.setegid(gid)
            os.seteuid(uid)
        result = outcome(function, *arguments)
        if switches:
            os.seteuid(0)
        print(number, uid, gid, function.__name__, *arguments, "->", result, outcome(describe, path))


if __name__ == "__main__":
    main(*sys.argv[1:])
