"""What must hold with every release of libfuse, glibc and Linux that canny supports."""
import re
import stat
import struct

import pytest

from rig.machine import RIG, new_directory
from support import Process, names, require

GETXATTR, READLINK = 22, 5
PARALLEL_DIROPS, HANDLE_KILLPRIV_V2 = 1 << 18, 1 << 28


def without_leak_check(user):
    """LeakSanitizer does not work under strace."""
    return {"ASAN_OPTIONS": f"{user.env['ASAN_OPTIONS']} detect_leaks=0"}


def requests_during(root, target, script, opcode):
    """Counts the kernel's requests of one kind, which strace shows in canny's reads of /dev/fuse."""
    trace = root.cwd / "trace"
    root.run("strace", "-f", "-xx", "-s8", "-etrace=read", "-P/dev/fuse", "-o", trace,
             "canny", "run", "-t", target, "--", "bash", "-ec", script, cwd=target, env=without_leak_check(root))
    opcodes = [int(code, 16) for code in re.findall(r'"(?:\\x..){4}\\x(..)(?:\\x00){3}"', trace.read_text())]
    assert opcodes
    return opcodes.count(opcode)


@pytest.mark.parametrize("script, opcode", [
    pytest.param("for i in {1..200}; do echo $i; done >f", GETXATTR, id="writes"),
    pytest.param("touch f; ln -s f link; for i in {1..200}; do test -e link; done", READLINK, id="symlinks")])
def test_a_repeated_call_costs_no_repeated_request(root, target, script, opcode):
    require("strace")
    assert requests_during(root, target, script, opcode) < 20


def test_the_reply_to_the_kernels_first_request_has_the_features_that_libfuse_lacks(root, target):
    require("strace")
    trace = root.cwd / "trace"
    root.run("strace", "-f", "-xx", "-s64", "-etrace=write,writev", "-P/dev/fuse", "-o", trace,
             "canny", "run", "-t", target, "--", "ls", target, env=without_leak_check(root))
    first_write = bytes.fromhex(re.search(r'"((?:\\x..)+)"', trace.read_text())[1].replace("\\x", ""))
    major, flags = struct.unpack_from("=16xI8xI", first_write)
    assert major == 7 and flags & PARALLEL_DIROPS and flags & HANDLE_KILLPRIV_V2


@pytest.fixture(scope="module")
def old_system():
    """A library that shows a program Linux 4.18 and glibc 2.28."""
    library = new_directory("old-system") / "old_system.so"
    Process(["cc", "-shared", "-fPIC", "-o", library, RIG / "old_system.c"]).wait()
    return library


def preloading(user, library):
    return {"LD_PRELOAD": library, "ASAN_OPTIONS": f"{user.env['ASAN_OPTIONS']} verify_asan_link_order=0"}


def test_modes_change_with_an_old_glibc(alice, target, old_system):
    """canny cannot open a named pipe to change its mode, so it does that by name."""
    alice.sh("mkfifo old", cwd=target)
    alice.job(target, "unset LD_PRELOAD; mkfifo new; sleep 0.5; chmod 510 new old", env=preloading(alice, old_system))
    assert [stat.S_IMODE((target / name).stat().st_mode) for name in ("new", "old")] == [0o510, 0o510]


def test_rm_refuses_a_mount_point_on_an_old_kernel(root, target, old_system):
    root.sh("mkdir kept mounted plain; touch kept/precious; mount --bind kept mounted; ln -s mounted link", cwd=target)
    options = {"cwd": target, "env": preloading(root, old_system)}
    assert "it is a mount point" in root.canny("rm", "-r", "mounted", status=64, **options).stderr
    root.canny("rm", "-r", "plain", "link", **options)
    assert names(target) == ["kept", "kept/precious", "mounted", "mounted/precious"]
