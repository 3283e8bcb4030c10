"""Corners of the view where a job must find what it would in a direct run."""
import time

import pytest

from support import assert_same_tree, require, wait_until
from support.transactions import kill_all


@pytest.fixture
def compare(anyone, workdir):
    """Runs a script directly and as a job, each in a directory that `setup` has filled."""
    def run(script, *flags, setup=":"):
        direct, target = (anyone.mkdir(workdir / name) for name in ("direct", "under-canny"))
        for directory in direct, target:
            anyone.sh(setup, cwd=directory)
        assert anyone.job(target, script, *flags).stdout == anyone.sh(script, cwd=direct).stdout
        assert_same_tree(target, direct)
    return run


@pytest.mark.parametrize("setup", [":", "touch data", "truncate -s 1M data"])
def test_sparse_tar_stores_the_bytes_of_a_file_that_is_still_open(compare, setup):
    compare("exec 3<>data; seq 20000 >&3; tar --sparse -cf - data | tar -xO | cmp - data", setup=setup)


@pytest.mark.parametrize("setup, make", [("echo bytes >f", ":"), (":", "echo bytes >f")], ids=["old", "new"])
@pytest.mark.parametrize("flag", ["O_RDONLY", "O_WRONLY", "O_PATH"])
def test_an_unlinked_file_works_through_any_descriptor(compare, setup, make, flag):
    compare(f"""{make}; python3 -Sc '
import os
fd = os.open("f", os.{flag})
os.unlink("f")
again = f"/proc/self/fd/{{fd}}"
os.chmod(again, 0o640)
open(again, "a").write("more")
print(open(again).read(), os.fstat(fd).st_nlink, os.fstat(fd).st_size, oct(os.fstat(fd).st_mode))'""", setup=setup)


def test_an_unlinked_direct_file_works_through_its_descriptor(compare):
    compare("""python3 -Sc '
import os
fd = os.open("a.log", os.O_RDWR | os.O_CREAT)
os.unlink("a.log")
os.write(fd, b"some bytes"); os.ftruncate(fd, 4); os.fchmod(fd, 0o600)
print(os.pread(fd, 99, 0), os.fstat(fd).st_size, oct(os.fstat(fd).st_mode))'""", "--direct=*.log")


def test_a_removed_directory_stays_gone_though_a_file_in_it_is_open(compare):
    compare("exec 3<d/f; rm -r d; cat <&3", setup="mkdir d; echo bytes >d/f")


@pytest.mark.parametrize("setup, make", [("echo old >f", ":"), (":", "echo new >f")], ids=["old", "new"])
def test_a_file_can_be_tagged_and_then_made_read_only_with_an_acl(compare, anyone, setup, make):
    require("setfattr", "setfacl")
    compare(f"{make}; setfattr -n user.sum -v 1 f; chmod 444 f; setfacl -m g:{anyone.gid}:r f", setup=setup)


def test_a_kill_while_cached_pages_are_written_out_leaves_no_process(alice, target, new_processes):
    """A checkpoint makes the kernel send the pages, and the kernel then waits for canny's answer."""
    writer = ("import mmap, os\nfd = os.open('f', os.O_RDWR | os.O_CREAT); os.ftruncate(fd, 1 << 26)\n"
              "pages = mmap.mmap(fd, 0)\nwhile True: pages[::4096] = os.urandom(1 << 14); print('dirty', flush=True)")
    for delay in range(6):
        job = alice.start_job(target, f'python3 -Sc "{writer}" & sleep 0.3; echo begins; canny checkpoint; wait')
        job.wait_for("begins")
        time.sleep(delay * 0.015)
        kill_all(job)
        wait_until(lambda: not new_processes(), what="all processes to end")
        alice.canny("recover", target)
