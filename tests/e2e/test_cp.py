"""canny cp leaves what cp -a would, and --move never loses a source."""
import os

import pytest

from support import GIB, MIB, PROJECT_GID, assert_same_tree, litter, names, snapshot, wait_until
from support.samples import varied_tree


def test_a_copy_equals_that_of_cp(anyone, alice, workdir, assert_clean):
    tree = varied_tree(alice, workdir)
    alice.sh("setfattr -n user.note -v text plain sub; chmod 6755 program; chmod 1777 open", cwd=tree)
    anyone.sh("umask 077; cp -a tree expected; chmod -R g-s expected; canny cp tree actual; chmod -R g-s actual")
    assert_same_tree(workdir / "actual", workdir / "expected", times=True, ignore=["group"])
    assert {entry["group"] for entry in snapshot(workdir / "actual").values()} == {anyone.gid}
    assert_clean(workdir)


@pytest.mark.parametrize("operands", [
    "src/f new", "src/f dir", "src/f dir/", "src/f dir/old", "src new", "src new/", "src dir", "src/ dir", "src/. dir",
    "src/. new", "src/sub/.. dir", "src/f src/sub src/link dir", "-T src dir", "src to-dir", "to-src dir",
    "to-src/ dir", "src/link new", "src/f src/sub/hard dir", "-r src/sub dir",
    "src/f ./src/f src/sub/../f src/link src/link src/sub src/sub/ src/sub/hard dir", "src to-src/../src/ src/f dir",
    "src/link src/. to-src/. dir"])
def test_operands_mean_what_they_do_to_cp(alice, workdir, operands):
    setup = ("mkdir -p src/sub dir/sub; echo 1 >src/f; ln src/f src/sub/hard; ln -s f src/link; chmod 750 src; "
             "echo 2 | tee dir/old dir/f >dir/sub/keep; ln -s dir to-dir; ln -s src to-src")
    for name, program in ("expected", "cp -a"), ("actual", "canny cp"):
        alice.sh(f"{setup}; {program} {operands}", cwd=alice.mkdir(workdir / name))
    assert_same_tree(workdir / "actual", workdir / "expected")


def test_a_source_that_is_named_twice_is_listed_once_and_moved_once(alice, workdir, target):
    alice.sh("mkdir d e; echo 1 | tee f d/g >e/h; ln -s e link")
    operands = ["f", "./f", "d/g", "d", "d/", "link/h", "link"]
    alice.run("cp", "-a", *operands, alice.mkdir(workdir / "expected"))
    listed = alice.canny("cp", "--dry-run", "--json", *operands, target)
    assert sorted(output["path"] for output in listed.json()["outputs"]) == names(workdir / "expected")
    assert "./f is named more than once" in alice.canny("cp", "--move", *operands, target).stderr
    assert_same_tree(target, workdir / "expected")
    assert not any(os.path.lexists(workdir / name) for name in ("f", "d", "e/h", "link"))


def test_times_before_1970_survive_a_held_copy(alice, workdir):
    alice.sh("mkdir d; touch -d @-86400.25 d/f; ln -s f d/l; touch -h -d @-0.5 d/l d; cp -a d expected; "
             "canny commit $(canny cp --hold d actual)")
    assert_same_tree(workdir / "actual", workdir / "expected", times=True)


@pytest.mark.parametrize("operands, expected", [
    ("f a/b", ["a", "a/b"]), ("f a/", ["a", "a/f"]), ("f g a/b", ["a", "a/b", "a/b/f", "a/b/g"])])
def test_a_missing_destination_appears_by_the_commit(alice, target, operands, expected):
    held = alice.sh(f"touch f g; canny cp --hold {operands}", cwd=target)
    assert not (target / "a").exists()
    alice.canny("commit", held.stdout.split()[-1])
    assert names(target) == [*expected, "f", "g"]


@pytest.mark.parametrize("operands, status, words", [
    ("f missing d", 74, "missing"), ("f f", 64, "same file"), ("--move f .", 64, "same file"),
    ("--move link f", 64, "same file"), ("d d/e", 64, "into itself"), ("d/. d", 64, "same file"),
    (". new", 64, "into itself"), ("d f", 74, "Not a directory"), ("-T f d", 74, "Is a directory"),
    ("f d/f link", 74, "Not a directory"), ("--move f d/f new", 64, "earlier source"),
    ("f f d/e/f new", 64, "earlier source"),
    ("--move --hold f new", 64, "--move"), ("--move --on-conflict=theirs f new", 64, "--move"),
    ("--move unreadable new", 74, "unreadable: Permission denied"), ("f closed/new", 74, "Permission denied")])
def test_a_refused_copy_changes_nothing(alice, bob, target, assert_clean, operands, status, words):
    alice.sh("mkdir -p d/e; echo 1 >f; echo 2 >d/f; ln f d/e/f; ln -s f link; echo 3 >unreadable; chmod 0 unreadable",
             cwd=target)
    bob.mkdir(target / "closed")
    before = snapshot(target)
    for mode in ["--dry-run"], []:
        done = alice.canny("cp", *operands.split(), *mode, cwd=target, status=None)
        assert words in done.stderr and done.status == status
    assert_same_tree(target, before)
    assert_clean(target)


def test_group_and_acls_come_from_the_destination(alice, carol, workdir):
    project = alice.mkdir(workdir / "project", 0o2770, PROJECT_GID)
    alice.sh("setfacl -m d:u:carol:rx project; mkdir -p src/d; echo 1 >src/d/f; chmod 2755 src/d/f; "
             "setfacl -m u:bob:r src/d/f; canny cp src project")
    copy = project / "src/d/f"
    assert copy.stat().st_gid == PROJECT_GID
    assert [path.stat().st_mode & 0o7777 for path in (copy.parent, copy)] == [0o2755, 0o755]
    acl = alice.run("getfacl", "--omit-header", copy).stdout
    assert "carol" in acl and "bob" not in acl


def test_another_users_program_loses_its_setuid_bit(alice, bob, target):
    bob.sh("echo 1 >program; chmod 4755 program")
    alice.canny("cp", "program", target)
    assert (target / "program").stat().st_mode & 0o7777 == 0o755


def test_root_copies_devices(root, target):
    root.sh("mknod null c 1 3; canny cp null target")
    assert (target / "null").stat().st_rdev == os.makedev(1, 3)


def test_a_read_only_tree_can_be_copied_twice(alice, workdir, target):
    alice.sh("mkdir d; echo 1 >d/f; chmod 555 d; canny cp d target; echo 2 >d/f; chmod 444 d/f; canny cp d target")
    assert_same_tree(target / "d", workdir / "d", times=True)


def test_a_huge_sparse_file_stays_sparse(alice, workdir, target):
    alice.sh("mkdir d; truncate -s 10G d/f; for at in 0 5000; do seq 9000 | dd of=d/f bs=1M seek=$at conv=notrunc; "
             "done; canny cp d target")
    assert (target / "d/f").stat().st_size == 10 * GIB
    assert_same_tree(target / "d", workdir / "d")


def test_the_source_is_read_in_place_to_a_target_with_few_features(alice, workdir, slowfs):
    """That target has no xattrs, fallocate or copy_file_range, and is another file system."""
    fs = slowfs(rtt_us=100)
    alice.sh("mkdir d; head -c 20M /dev/urandom >d/f; setfattr -n user.note -v text d/f d")
    done = alice.canny("cp", "d", fs.mnt, "--json")
    assert done.json()["statistics"]["peak_scratch_bytes"] == 0
    assert_same_tree(fs.back / "d", workdir / "d", times=True, ignore=["xattrs"])


def test_the_names_of_a_held_transaction_are_not_copied(alice, workdir, target):
    alice.sh("touch f target/own; canny cp --hold f target")
    assert "not copying" in alice.canny("cp", target, "copy").stderr
    assert names(workdir / "copy") == ["own"]


@pytest.mark.parametrize("operand, remains", [("tree", False), ("tree/.", True)])
def test_a_move_removes_the_source(anyone, workdir, target, operand, remains):
    tree = varied_tree(anyone, workdir)
    before = snapshot(tree, times=True)
    anyone.canny("cp", "--move", operand, target / "moved")
    assert_same_tree(target / "moved", before, times=True)
    assert names(tree) == [] if remains else not tree.exists()


@pytest.mark.parametrize("operand", ["$TMPDIR/.", "$TMPDIR"])
def test_moving_the_scratch_directory_takes_nothing_of_cannys(alice, workdir, target, operand):
    alice.sh(f'export TMPDIR=$PWD/local; mkdir local; echo 1 >local/f; canny cp --move "{operand}" target/out')
    assert names(target) == ["out", "out/f"]
    assert names(workdir / "local") == [] if operand.endswith(".") else not (workdir / "local").exists()


def test_a_move_leaves_the_scratch_of_a_running_job(alice, workdir, target):
    alice.job(target, 'seq 9999 >early; echo 1 >"$TMPDIR/f"; canny cp --move "$TMPDIR/." ../out; seq 9999 >late')
    assert names(workdir / "out") == ["f"] and (target / "late").read_text() == (target / "early").read_text()


def start_slow_move(alice, slowfs):
    """Returns once `small` has shipped and `large` is on its way."""
    fs = slowfs(mbps=20)
    alice.sh("mkdir -p src/d; echo 1 >src/d/small; echo 2 >src/quiet; head -c 30M /dev/urandom >src/large")
    moving = alice.start("canny", "cp", "--move", "src", fs.mnt)
    wait_until(lambda: fs.counters()["bytes_written"] > 4 * MIB and
               any(path.stat().st_size for path in fs.back.glob("*/d/small")))
    return fs, moving


def test_a_source_that_changes_while_it_is_read_fails_the_copy(alice, workdir, slowfs, assert_clean):
    fs, moving = start_slow_move(alice, slowfs)
    with open(workdir / "src/large", "r+b") as large:
        large.write(b"changed")
    assert "src/large" in moving.wait(74).stderr
    assert names(fs.back) == [] and names(workdir / "src") == ["d", "d/small", "large", "quiet"]
    assert_clean(fs.back)


def test_a_source_that_vanishes_before_it_is_read_fails_the_copy(alice, workdir, slowfs):
    fs = slowfs(rtt_us=5000)
    alice.sh("mkdir src; for i in {100..299}; do echo $i >src/$i; done")
    copying = alice.start("canny", "cp", "src", fs.mnt)
    wait_until(lambda: fs.counters()["files_created"] > 10)
    alice.sh("rm src/*")
    assert "No such file" in copying.wait(74).stderr
    assert names(fs.back) == []


def test_a_move_keeps_what_was_added_or_changed_after_it_was_read(alice, workdir, slowfs):
    fs, moving = start_slow_move(alice, slowfs)
    (workdir / "src/d/small").write_text("newer")
    (workdir / "src/added").write_text("new")
    assert "src/d/small: it changed" in moving.wait(74).stderr
    assert names(workdir / "src") == ["added", "d", "d/small"]
    assert names(fs.back) == ["src", "src/d", "src/d/small", "src/large", "src/quiet"]


def test_a_move_that_does_not_commit_keeps_the_source(alice, workdir, slowfs):
    fs, moving = start_slow_move(alice, slowfs)
    (fs.back / "src").write_text("somebody else's")
    moving.wait(75)
    assert names(workdir / "src") == ["d", "d/small", "large", "quiet"] and litter(fs.back)


def test_the_search_for_workers_counts_the_wait_for_a_slow_source(alice, workdir, slowfs, small_disk):
    """The calls to this target are too few and too quick to complete a sample by themselves."""
    source, target = slowfs(rtt_us=30_000), small_disk("tmpfs", 8 * MIB)
    alice.sh("mkdir src; for i in {100..199}; do echo $i >src/$i; done", cwd=source.back)
    assert "trying 32 workers" in alice.canny("cp", "-vv", source.mnt / "src", target / "copy").stderr
    assert_same_tree(target / "copy", source.back / "src")
