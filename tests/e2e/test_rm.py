"""canny rm removes what rm would, in one step, and names what it cannot."""
import os
import subprocess

import pytest

from support import MIB, assert_same_tree, names, snapshot, wait_until
from support.samples import varied_tree

SETUP = "mkdir -p d/e x/y kept; touch f d/f d/e/f d-2 x/y/f kept/f; ln -s kept link; ln -s ../kept d/link"


@pytest.mark.parametrize("operands", [
    "f", "link", "-r link", "-r d", "-R d/", "-rf missing f/below d", "-f missing", "-f", "d/f x/y/f f",
    "-rf d/e d d-2 d/f d", "link/f", "-r d/e/../f", "-r --one-file-system x",
    "-rf f ./f d/../f d-2/ x x/ link/f kept/f"])
def test_operands_mean_what_they_do_to_rm(anyone, workdir, assert_clean, operands):
    for name, program in ("expected", "rm"), ("actual", "canny rm"):
        anyone.sh(f"{SETUP}; {program} {operands}", cwd=anyone.mkdir(workdir / name))
    assert_same_tree(workdir / "actual", workdir / "expected")
    assert_clean(workdir)


def test_every_kind_of_entry_goes(anyone, target, assert_clean):
    tree = varied_tree(anyone, target)
    (tree / "locked").chmod(0o755)
    anyone.canny("rm", "-r", tree)
    assert names(target) == []
    assert_clean(target)


def test_a_read_only_directory_keeps_its_files_as_it_does_from_rm(alice, workdir):
    for name, program, status in ("expected", "rm", 1), ("actual", "canny rm", 74):
        done = alice.run(*program.split(), "-rf", varied_tree(alice, alice.mkdir(workdir / name)), status=status)
        assert "locked/fixed" in done.stderr
    assert_same_tree(workdir / "actual", workdir / "expected")


@pytest.mark.parametrize("operands, status, words", [
    ("f d", 64, "-r removes"), ("f missing", 74, "missing: No such file"), ("-r .", 64, "never removed"),
    ("-rf d/e/..", 64, "never removed"), ("-r d/./", 64, "never removed"), ("-r link/", 74, "Not a directory"),
    ("-rf .canny-lock", 64, "belongs to a transaction"), ("", 64, "PATH"), ("f bobs/f", 74, "Permission denied"),
    ("bobs/{1..17}/f", 64, "need 17 targets")])
def test_a_refusal_removes_nothing(alice, root, target, operands, status, words):
    alice.sh(SETUP, cwd=target)
    root.sh("mkdir -p bobs/{1..17}; touch bobs/f bobs/{1..17}/f; chown bob bobs; chown alice bobs/*/", cwd=target)
    before = snapshot(target)
    assert words in alice.sh(f"canny rm {operands}", cwd=target, status=status).stderr
    assert_same_tree(target, before)


@pytest.mark.parametrize("operand", ["/", "//"])
def test_the_root_is_refused(alice, operand):
    assert "never removed" in alice.canny("rm", "-r", "--dry-run", operand, status=64).stderr


def test_a_held_removal_loses_nothing_until_the_commit(alice, target, assert_clean):
    tree = varied_tree(alice, target)
    (tree / "locked").chmod(0o755)
    before = snapshot(tree, times=True)
    for ending in "rollback", "commit":
        held = alice.canny("rm", "-r", "--hold", tree)
        assert_same_tree(tree, before, times=True)
        alice.canny(ending, held.stdout.split()[-1])
        assert_clean(target)
    assert names(target) == []


def test_the_tree_vanishes_before_it_is_deleted(alice, slowfs):
    fs = slowfs(rtt_us=3000)
    alice.sh("mkdir d; touch d/{1..150}", cwd=fs.back)
    removing = alice.start("canny", "rm", "-r", fs.mnt / "d")

    def is_gone():
        try:
            count = len(os.listdir(fs.back / "d"))
        except FileNotFoundError:
            return True
        assert count == 150 or not (fs.back / "d").exists()
    wait_until(is_gone)
    removing.wait()
    assert names(fs.back) == []


def test_what_cannot_be_deleted_keeps_its_real_name(alice, root, target):
    alice.sh("mkdir -p d/e; touch d/f d/e/f", cwd=target)
    root.sh("mkdir d/e/roots; touch d/e/roots/f", cwd=target)
    done = alice.canny("rm", "-r", "d", "--json", cwd=target, status=74)
    assert "d/e/roots/f: Permission denied" in done.stderr
    assert [leftover["path"] for leftover in done.json()["leftovers"]] == ["d/e/roots/f"]
    assert names(target) == ["d", "d/e", "d/e/roots", "d/e/roots/f"]


def test_the_commit_of_a_held_removal_fails_for_leftovers_too(alice, root, target):
    alice.sh("mkdir d", cwd=target)
    root.sh("mkdir d/roots; touch d/roots/f", cwd=target)
    held = alice.canny("rm", "-r", "--hold", "d", cwd=target)
    assert "not removed: d/roots/f" in alice.canny("commit", held.stdout.split()[-1], status=74).stderr


def test_a_file_that_is_open_elsewhere_is_named_and_the_rest_goes(alice, slowfs):
    fs = slowfs(rtt_us=100)
    alice.sh("mkdir -p d/e d/other; touch d/f d/e/busy d/other/f", cwd=fs.back)
    with open(fs.mnt / "d/e/busy"):
        done = alice.canny("rm", "-r", fs.mnt / "d", status=74, timeout=30)
        *directories, leftover = names(fs.back)
    assert directories == ["d", "d/e"] and f"not removed: {leftover}" in done.stderr


def test_another_file_system_is_never_entered(root, target):
    root.sh("mkdir -p d/mounted; touch d/f", cwd=target)
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", target / "d/mounted"], check=True)
    (target / "d/mounted/precious").touch()
    assert "mount point" in root.canny("rm", "-r", "d/mounted", cwd=target, status=64).stderr
    assert "d/mounted" in root.canny("rm", "-r", "d", cwd=target, status=74).stderr
    assert [name for name in names(target) if not name.startswith(".")] == ["d", "d/mounted", "d/mounted/precious"]


@pytest.mark.parametrize("kind", ["tmpfs", "ext4"])
def test_it_works_on_a_full_disk(alice, small_disk, assert_clean, kind):
    disk = alice.mkdir(small_disk(kind, 4 * MIB) / "mine")
    alice.sh("mkdir -p d/e; touch kept f; cat /dev/zero >d/e/big || :; for i in {1..99}; do echo >d/$i || break; done",
             cwd=disk)
    alice.canny("rm", "-r", "--hold", "d", cwd=disk, status=74)
    assert alice.canny("rm", "-r", "d", "f", "--json", cwd=disk).json()["outcome"] == "committed"
    assert names(disk) == ["kept"]
    assert_clean(disk)


def test_it_works_on_a_full_quota(alice, slowfs):
    fs = slowfs(rtt_us=100, quota_mb=1)
    alice.sh("mkdir d; head -c 2M /dev/zero >d/f || :; while echo 1 | dd of=d/g conv=fsync; do :; done", cwd=fs.mnt)
    alice.canny("rm", "-r", fs.mnt / "d")
    assert names(fs.back) == []
