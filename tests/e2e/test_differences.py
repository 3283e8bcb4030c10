"""The view's permissions and listings, and the differences that doc/differences.md admits to."""
import os

import pytest

from support import MIB, PROJECT_GID, names


def errno_of(statement):
    """A script that prints the name of the error that a Python statement raises."""
    return f"""python3 -Sc '
import errno, mmap, os
try: {statement}
except OSError as error: print(errno.errorcode[error.errno])'"""


@pytest.mark.parametrize("statement, error", [
    ('os.unlink("sticky/bobs")', "EPERM"),
    ('os.rename("mine", "sticky/bobs")', "EPERM"),
    ('os.chmod("sticky/bobs", 0o600)', "EPERM"),
    ('open("sticky/bobs", "a")', "EACCES"),
    ('os.listdir("private")', "EACCES"),
    ('open("project/shared", "a").close(); os.mkdir("project/new"); os.mkdir("project/new")', "EEXIST"),
    ('os.mkdir("n" * 256)', "ENAMETOOLONG")])
def test_what_can_be_known_at_once_is_refused_as_in_a_direct_run(alice, bob, target, statement, error):
    bob.mkdir(target / "sticky", 0o1777)
    bob.mkdir(target / "private", 0o700)
    bob.mkdir(target / "project", 0o2770, PROJECT_GID)
    bob.sh("touch sticky/bobs; umask 7; touch project/shared", cwd=target)
    alice.sh("touch mine", cwd=target)
    assert alice.job(target, errno_of(statement)).stdout == f"{error}\n"
    assert alice.sh(errno_of(statement), cwd=target).stdout == f"{error}\n"


@pytest.mark.parametrize("statement, error", [
    ('os.open(".", os.O_TMPFILE | os.O_RDWR)', "ENOTSUP"),
    ('mmap.mmap(os.open("a.log", os.O_RDWR), 0)', "ENODEV"),
    ('os.link("a.log", "b")', "EXDEV"),
    (f'os.chown(".", -1, {PROJECT_GID})', "EINVAL")])
def test_what_only_the_view_refuses(alice, target, statement, error):
    assert alice.job(target, f"echo 1 >a.log; {errno_of(statement)}", "--direct", "*.log").stdout == f"{error}\n"
    assert names(target) == ["a.log"]


def test_only_a_direct_file_can_appear_after_the_job_has_looked(alice, target):
    job = alice.start_job(target, "[ ! -e other ]; [ ! -e stop ]; echo looked; until [ -e stop ]; do sleep 0.02; done; "
                                  "[ ! -e other ]", "--direct", "stop").wait_for("looked")
    alice.sh("touch other stop", cwd=target)
    job.wait(timeout=20)


@pytest.mark.parametrize("change, is_replaced", [
    ("echo new >f", True), ("head -c 600K /dev/zero | dd of=f conv=notrunc", True),
    ("head -c 400K /dev/zero | dd of=f conv=notrunc", False), ("head -c 3M /dev/zero >>f", False)])
def test_a_file_is_replaced_only_if_most_of_it_was_rewritten(alice, target, change, is_replaced):
    alice.sh(f"head -c {MIB} /dev/urandom >f", cwd=target)
    with open(target / "f") as before:
        alice.job(target, change)
        assert os.path.samestat(os.fstat(before.fileno()), (target / "f").stat()) != is_replaced


def test_a_walk_finds_the_next_directories_already_fetched(alice, slowfs):
    storage = slowfs(rtt_us=500)
    alice.sh("mkdir -p out/top/{1..20}; touch out/top/{1..20}/{1..5}", cwd=storage.back)
    job = alice.start_job(storage.mnt / "out", "ls . top >/dev/null; sleep 2; echo ready; sleep 1; "
                                               "du -a | wc -l; echo done; sleep 0.5").wait_for("ready")
    before = storage.counters()["round_trips"]
    job.wait_for("done")
    assert storage.counters()["round_trips"] - before < 10
    assert job.wait().stdout.split()[1] == "122"


def test_a_new_directory_keeps_the_time_that_the_job_saw(alice, target):
    seen = alice.job(target, "mkdir -p a/b; touch a/f; ln a/f a/b/g; stat -c %.9Y a a/b").stdout
    assert alice.sh("stat -c %.9Y a a/b", cwd=target).stdout == seen


def test_a_link_that_a_sticky_directory_would_keep_hidden_is_refused(alice, bob, target, assert_clean):
    bob.mkdir(target / "sticky", 0o1777)
    bob.sh("touch sticky/bobs; chmod 666 sticky/bobs", cwd=target)
    attempts = [errno_of('os.link("sticky/bobs", "sticky/link")'), "ln sticky/bobs link",
                errno_of('os.rename("link", "sticky/link")')]
    assert alice.job(target, "\n".join(attempts), "--capture=side").stdout == "EPERM\nEPERM\n"
    assert names(target) == ["link", "sticky", "sticky/bobs"]
    assert_clean(target)
