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


@pytest.mark.parametrize("room", [0, 8192], ids=["no room for a manifest", "no room for the list of entries"])
def test_a_move_from_a_full_disk_works(alice, target, small_disk, room, assert_clean):
    full = alice.mkdir(small_disk("tmpfs", 1 << 20) / "full")
    alice.sh(f"touch {{1..999}}; cat /dev/zero >f || true; truncate -s -{room} f", cwd=full)
    alice.canny("cp", "--move", f"{full}/.", target)
    assert names(full) == [] and len(names(target)) == 1000
    assert_clean(target)


def test_a_source_that_cannot_be_removed_does_not_stop_the_copy(alice, root, target, other):
    alice.sh("touch a b", cwd=target)
    root.run("chattr", "+i", target / "a")
    try:
        assert "not removed" in alice.canny("cp", "--move", target / "a", target / "b", other, status=74).stderr
    finally:
        root.run("chattr", "-i", target / "a")
    assert names(target) == ["a"] and names(other) == ["a", "b"]


@pytest.fixture
def killed_move(alice, slowfs, target):
    """Returns the destination's storage, after a move from `target` has died while it was publishing."""
    storage = slowfs(rtt_us=20_000)
    alice.sh("mkdir d; touch {1..28} d/f", cwd=target)
    moving = alice.start("canny", "cp", "--move", f"{target}/.", storage.mnt)
    for place in (target, storage.back):
        stop_at("attaching", moving, place)
    kill_all(moving)
    assert manifests(storage.back) and len(visible(target)) == 30
    return storage


def test_recovery_finishes_a_move_in_both_places(alice, target, killed_move):
    alice.canny("recover", killed_move.mnt)
    assert names(target) == [] and len(names(killed_move.back)) == 30


def test_recovery_keeps_what_was_written_to_the_source_after_the_crash(alice, target, killed_move):
    alice.sh("echo newer >1; touch d/added", cwd=target)
    alice.canny("recover", killed_move.mnt)
    assert names(target) == ["1", "d", "d/added"] and len(names(killed_move.back)) == 30


def test_recovery_keeps_the_sources_if_a_copy_has_been_deleted(alice, slowfs):
    source, storage = slowfs(rtt_us=20_000), slowfs()
    alice.sh("touch {1..100}", cwd=source.back)
    moving = alice.start("canny", "cp", "--move", f"{source.mnt}/.", storage.mnt)
    stop_at("done", moving, storage.back)
    kill_all(moving)
    left = visible(source.back)
    (storage.mnt / left[0]).unlink()
    assert "some copies" in alice.canny("recover", storage.mnt).stderr
    assert names(source.back) == left


def test_a_command_that_meets_a_dead_move_leaves_its_sources(alice, target, killed_move):
    assert "keeps its files" in alice.job(killed_move.mnt, "rm -r *").stderr
    alice.canny("recover", target)
    assert len(names(target)) == 30 and names(killed_move.back) == []


def test_a_source_that_has_become_read_only_does_not_hold_up_the_copy(alice, root, target, killed_move):
    root.run("mount", "--bind", "-o", "ro", target, target)
    assert "keeps its files" in alice.canny("recover", killed_move.mnt).stderr
    assert len(visible(target)) == len(names(killed_move.back)) == 30


def test_a_source_that_comes_back_after_a_rollback_keeps_its_files(alice, target, killed_move):
    away = target.rename(target.with_name("away"))
    alice.canny("rollback", listed(alice, killed_move.mnt)[0]["id"], "-t", killed_move.mnt)
    away.rename(target)
    alice.canny("commit", listed(alice, target)[0]["id"], "-t", target, status=74)
    alice.canny("recover", target)
    assert len(names(target)) == 30 and names(killed_move.back) == []


def test_a_rollback_keeps_the_source_of_a_move(alice, target, killed_move):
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
    away = target.rename(target.with_name("away"))
    assert "needs the source" in alice.canny("commit", listed(alice)[0]["id"], "--on-conflict=theirs", status=75).stderr
    away.rename(target)
    alice.canny("commit", listed(alice)[0]["id"], f"--on-conflict={choice}")
    assert names(target) == left and (storage.back / "a").read_text() == f"{choice}\n"
