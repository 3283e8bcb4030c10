"""`canny rm` and `canny cp --move` with operands on several file systems."""
import shutil

import pytest

from support import assert_same_tree, names, snapshot
from support.samples import varied_tree
from support.transactions import kill_all, listed, manifests, stop_at, visible


@pytest.fixture
def other(alice, small_disk):
    return alice.mkdir(small_disk("tmpfs", 64 << 20) / "other")


@pytest.mark.parametrize("ending, left", [("commit", 0), ("rollback", 2)])
def test_a_removal_on_two_file_systems_is_one_transaction(alice, target, other, ending, left, assert_clean):
    operands = [target / "d", other / "e"]
    alice.sh("for d; do mkdir $d; touch $d/f; done", *operands)
    assert alice.canny("rm", "-r", "--dry-run", *operands).stdout.split()[1::2] == [f"{path}/" for path in operands]
    held = alice.canny("rm", "-r", "--hold", *operands).stdout.strip()
    assert len(visible(target)) == len(visible(other)) == 2
    alice.canny(ending, held, "-t", other)
    assert len(names(target)) == len(names(other)) == left
    assert_clean(target, other)


def test_a_removal_needs_no_writable_common_parent_and_may_reach_into_a_mount(alice, root, workdir, other):
    root.sh("mkdir -p closed/{a,b}; touch closed/{a,b}/f; chown alice closed/*")
    alice.sh(f"touch top {other}/f")
    alice.canny("rm", "closed/a/f", "closed/b/f")
    alice.canny("rm", "top", other / "f")
    assert names(workdir / "closed") == ["a", "b"] and names(other) == [] and not (workdir / "top").exists()


def test_a_removal_that_fails_on_one_file_system_removes_nothing_on_the_other(alice, root, target, other):
    alice.sh(f"touch {target}/f {other}/f")
    root.run("chattr", "+i", target / "f")
    try:
        alice.canny("rm", target / "f", other / "f", status=74)
    finally:
        root.run("chattr", "-i", target / "f")
    assert visible(target) == visible(other) == ["f"]


def test_a_removal_in_a_job_does_not_mix_its_target_with_another_place(alice, target, other):
    job = alice.job(target, f"touch f {other}/f; canny rm f {other}/f", status=64)
    assert "only some of them" in job.stderr and names(other) == ["f"]


@pytest.mark.parametrize("operand, remains", [("tree", False), ("tree/", False), ("tree/.", True)])
def test_a_move_to_another_file_system_removes_the_source_in_its_commit(anyone, workdir, other, operand, remains):
    tree = varied_tree(anyone, workdir)
    before = snapshot(tree, times=True, ignore=["xattrs"])
    moved = anyone.canny("cp", "--move", "--json", operand, other / "moved")
    assert moved.stderr == "" and moved.json()["targets"] == [str(other), str(tree if remains else workdir)]
    assert moved.json()["statistics"]["removed"] == len(before) - 1 - remains  # two names are one file
    assert_same_tree(other / "moved", before, times=True, ignore=["xattrs"])
    assert names(tree) == [] if remains else not tree.exists()


@pytest.mark.parametrize("operand", ["$TMPDIR/.", "$TMPDIR"])
def test_the_scratch_directory_can_be_moved_to_another_file_system(alice, workdir, other, operand):
    alice.sh(f'export TMPDIR=$PWD/local; mkdir local; echo 1 >local/f; canny cp --move "{operand}" {other}/out')
    assert names(other) == ["out", "out/f"]
    assert names(workdir / "local") == [] if operand.endswith(".") else not (workdir / "local").exists()


def test_a_move_from_a_full_disk_works(alice, target, small_disk):
    full = alice.mkdir(small_disk("tmpfs", 1 << 20) / "full")
    alice.sh(f"cat /dev/zero >{full}/f || true")
    assert "after the commit" in alice.canny("cp", "--move", full / "f", target).stderr
    assert names(full) == [] and names(target) == ["f"]


@pytest.fixture
def killed_move(alice, slowfs, target):
    """Returns the destination's storage, after a move from `target` has died while it was publishing."""
    storage = slowfs(rtt_us=20_000)
    alice.sh("touch {1..30}", cwd=target)
    moving = alice.start("canny", "cp", "--move", f"{target}/.", storage.mnt)
    stop_at("attaching", moving, storage.back)
    kill_all(moving)
    assert manifests(storage.back) and manifests(target)
    return storage


def test_recovery_finishes_a_move_in_both_places(alice, target, killed_move):
    alice.canny("recover", killed_move.mnt)
    for row in listed(alice):
        alice.canny("commit", row["id"])
    assert names(target) == [] and len(names(killed_move.back)) == 30


def test_a_rollback_restores_the_source_of_a_move(alice, target, killed_move):
    alice.canny("rollback", listed(alice)[0]["id"])
    assert len(names(target)) == 30 and names(killed_move.back) == []


def test_the_copy_does_not_wait_for_a_source_that_is_lost(alice, target, killed_move):
    shutil.rmtree(target)
    alice.canny("recover", killed_move.mnt)
    assert len(names(killed_move.back)) == 30


@pytest.mark.parametrize("choice, left", [("mine", []), ("theirs", ["a", "b"])])
def test_a_held_move_keeps_its_sources_if_a_copy_may_be_left_out(alice, slowfs, target, choice, left):
    storage = slowfs(mbps=5)
    alice.sh("echo mine >a; head -c 8M /dev/urandom >b", cwd=target)
    moving = alice.start("canny", "cp", "--move", f"{target}/.", storage.mnt)
    while storage.counters()["bytes_written"] < 1 << 20:
        assert moving.popen.poll() is None, moving
    alice.sh("echo theirs >a", cwd=storage.back)
    moving.wait(75)
    alice.canny("commit", listed(alice)[0]["id"], f"--on-conflict={choice}")
    assert names(target) == left and (storage.back / "a").read_text() == f"{choice}\n"
