"""Something else deletes canny's hidden names or its scratch, or moves the target. canny says only what is true."""
import os
import shlex
import shutil
import subprocess

import pytest

from support import names, wait_until
from support.transactions import (hold, kill_all, listed, manifests, start_paused, stop_at, visible,
                                  wait_until_shipped)

SMALL_FILES = "mkdir -p d/deep; echo first >d/deep/a; echo second >d/b; echo third >replaced"
# These do not fit in a scratch of 1 MiB, so canny frees their bytes as they ship.
NEW_TREE = f"{SMALL_FILES}; seq 500000 >>d/deep/a; seq 500000 >>replaced"


@pytest.fixture
def old_target(alice, target):
    alice.sh("echo old >replaced", cwd=target)
    return target


def assert_unchanged(target):
    assert visible(target) == ["replaced"] and (target / "replaced").read_text() == "old\n"


@pytest.mark.parametrize("after", ["", "canny checkpoint || :"], ids=["commit", "checkpoint"])
@pytest.mark.parametrize("text, path", [("first", "d/deep/a"), ("third", "replaced")])
def test_a_staged_file_that_was_purged_is_named(alice, old_target, workdir, text, path, after, assert_clean):
    job = start_paused(alice, old_target, NEW_TREE, after, "--scratch-limit=1M")
    wait_until_complete(alice, job, path)
    wait_until_shipped(old_target, text).unlink()
    assert path in job.proceed().wait(74).stderr
    assert_unchanged(old_target)
    alice.canny("export", job.id, workdir / "saved", status=None)
    assert (workdir / "saved/d/b").read_text() == "second\n"
    alice.canny("rollback", job.id)
    assert_clean(old_target)


def wait_until_complete(user, job, path):
    wait_until(lambda: any(output["path"] == path and output["complete"]
                           for output in user.canny("show", job.id, "--json").json()["outputs"]))


@pytest.mark.parametrize("text, path", [("first", "d/deep/a"), ("third", "replaced")])
def test_a_held_transaction_that_lost_a_file_is_not_committed(alice, old_target, workdir, text, path):
    held = hold(alice, old_target, NEW_TREE)
    wait_until_shipped(old_target, text).unlink()
    refusal = alice.canny("commit", held, status=75).stderr
    assert path in refusal
    assert "--on-conflict=mine" not in refusal
    assert_unchanged(old_target)
    assert alice.canny("export", held, workdir / "saved", "--json").json()["incomplete"] == [path]
    assert [skipped["path"] for skipped in
            alice.canny("commit", held, "--on-conflict=theirs", "--json").json()["skipped"]] == [path]


def test_a_rollback_does_not_guess_from_an_empty_directory(alice, target, assert_clean):
    """That is all that a commit leaves if it dies at its very end."""
    alice.mkdir(target / ".canny-0123456789ab")
    assert "unchanged" not in alice.canny("rollback", "0123456789ab", "-t", target, status=64).stderr
    assert_clean(target)


def test_what_canny_still_has_ships_again(alice, target, assert_clean):
    job = start_paused(alice, target, f"{SMALL_FILES}; ln -s deep d/link", "echo late >d/late")
    wait_until_complete(alice, job, "d/deep/a")
    alice.sh("rm -r .canny-*-*", cwd=target)
    assert "ships again" in job.proceed().wait().stderr
    assert names(target) == ["d", "d/b", "d/deep", "d/deep/a", "d/late", "d/link", "replaced"]
    assert (target / "d/link/a").read_text() == "first\n"
    assert_clean(target)


@pytest.mark.parametrize("changes, left", [
    ("mv d/deep deep; mv d/b deep; rmdir d", {"deep/a": "first", "deep/b": "second"}),
    ("mv d/deep deep; mv d/b deep; rmdir d; rm -r deep", {}),
    ("mv d/b e; rm -r d", {"e/b": "second"}),
    ("mv d e; mv e/d/deep/a e/a; rm -r e/d", {"e/a": "first"})])
def test_what_is_moved_out_of_a_purged_directory_ships_again(alice, slowfs, changes, left, assert_clean):
    """The target is slow, so the renames are under way together when the first of them fails."""
    storage = slowfs(rtt_us=30_000)
    job = start_paused(alice, storage.mnt, f"mkdir e; {SMALL_FILES}", changes)
    for path in "d/deep/a", "d/b":
        wait_until_complete(alice, job, path)
    shutil.rmtree(wait_until_shipped(storage.back, "second").parent)
    job.proceed().wait()
    assert {str(path.relative_to(storage.back)): path.read_text().strip()
            for path in storage.back.rglob("*") if path.is_file()} == {"replaced": "third", **left}
    assert_clean(storage.back)


def test_one_purge_of_a_deep_tree_is_not_taken_for_many(alice, slowfs, assert_clean):
    storage, levels = slowfs(rtt_us=30_000), [f"a{n}" for n in range(30)]
    deepest = "/".join(["d", *levels])
    flatten = f"import os\nfor above, name in zip({['d', *levels]}, {levels}): os.rename(above + '/' + name, name)"
    job = start_paused(alice, storage.mnt, f"mkdir -p {deepest}; echo first >{deepest}/a; echo second >d/b",
                       f"python3 -c {shlex.quote(flatten)}")
    for path in f"{deepest}/a", "d/b":
        wait_until_complete(alice, job, path)
    shutil.rmtree(wait_until_shipped(storage.back, "second").parent)
    job.proceed().wait()
    assert names(storage.back) == sorted(["d", "d/b", *levels, "a29/a"])
    assert_clean(storage.back)


@pytest.mark.parametrize("count", [1, 3000], ids=["source-open", "source-closed"])  # canny keeps 2,048 open.
@pytest.mark.parametrize("is_whole", [True, False])
def test_a_rename_that_lost_its_reply_and_its_source_keeps_only_a_whole_file(alice, slowfs, is_whole, count):
    """The test does on the server what the rename, or half a copy across a quota border, would have done."""
    storage = slowfs()
    job = start_paused(alice, storage.mnt, "mkdir d e; echo first >d/a; seq 500000 >>d/a; echo second >e/b; "
                       f"seq 500000 >filler; mkdir -p many/{{1..{count}}}/deep", "mv d/a e/a", "--scratch-limit=1M")
    for path in "d/a", "e/b", f"many/{count}/deep":
        wait_until_complete(alice, job, path)
    source = wait_until_shipped(storage.back, "first")
    written = source.read_bytes()
    moved = source.rename(wait_until_shipped(storage.back, "second").with_name("a"))
    source.parent.rmdir()
    if is_whole:
        job.proceed().wait()
        assert (storage.back / "e/a").read_bytes() == written
    else:
        os.truncate(moved, 1000)
        assert "e/a" in job.proceed().wait(74).stderr
        assert visible(storage.back) == []


@pytest.mark.parametrize("purge", ["rm .canny-????????????/open*", "rm -r .canny-????????????"])
def test_a_manifest_that_was_purged_under_a_job_is_written_again(alice, old_target, purge, assert_clean):
    job = start_paused(alice, old_target, SMALL_FILES, "echo late >late")
    wait_until_complete(alice, job, "replaced")
    alice.sh(purge, cwd=old_target)
    job.proceed().wait()
    assert [(old_target / name).read_text() for name in ("d/deep/a", "replaced", "late")] == [
        "first\n", "third\n", "late\n"]
    assert_clean(old_target)


@pytest.fixture
def half_published(alice, slowfs):
    """A storage where the commit that replaces results/ was killed before that had its name."""
    storage = slowfs(rtt_us=4000)
    alice.sh("mkdir results many; echo old >results/data; for n in {1..40}; do echo old >many/$n; done",
             cwd=storage.back)
    held = hold(alice, storage.mnt, "for n in {1..40}; do echo many >many/$n; done; "
                                    "rm -r results; mkdir results; echo new >results/data")
    commit = alice.start("canny", "commit", held, "--workers=1")
    stop_at("attaching", commit, storage.back)
    kill_all(commit)
    assert not (storage.back / "results").exists()
    return storage


@pytest.mark.parametrize("whole_slot", [True, False])
def test_recovery_keeps_the_old_version_if_the_new_one_is_gone(alice, half_published, whole_slot):
    data = wait_until_shipped(half_published.back, "new")
    shutil.rmtree(data.parent) if whole_slot else data.unlink()
    done = alice.canny("recover", half_published.mnt, status=74)
    assert "results" in done.stdout + done.stderr
    assert {path.read_text() for path in half_published.back.glob("[mr]*/[!.]*")} == {"old\n"}
    assert (half_published.back / "results/data").exists()


def test_a_rollback_after_an_incomplete_undo_does_not_say_unchanged(alice, half_published):
    alice.sh("rm -r .canny-*-*", cwd=half_published.back)
    [row] = listed(alice, half_published.mnt)
    alice.canny("recover", half_published.mnt, status=74)
    assert "could not be wholly restored" in alice.canny("rollback", row["id"], status=74).stderr


@pytest.mark.parametrize("whole_directory", [True, False])
def test_a_half_published_commit_without_its_manifest_is_left_alone(alice, half_published, whole_directory):
    [name] = manifests(half_published.back)
    [manifest] = half_published.back.glob(f".canny-*/{name}")
    shutil.rmtree(manifest.parent) if whole_directory else manifest.unlink()
    before = names(half_published.back)
    done = alice.canny("recover", half_published.mnt, status=65)
    assert "may be half published" in done.stdout + done.stderr
    alice.canny("rollback", manifest.parent.name.removeprefix(".canny-"), "-t", half_published.mnt, status=65)
    assert names(half_published.back) == before


def test_a_scratch_directory_that_was_removed_is_made_again(alice, target, scratch, assert_clean):
    job = start_paused(alice, target, "", "head -c 1M /dev/zero >f")
    subprocess.run(["find", scratch, "-mindepth", "1", "-delete"], check=True)
    job.proceed().wait()
    assert (target / "f").read_bytes() == bytes(1 << 20)
    assert_clean(target)


@pytest.mark.parametrize("damage", ["truncate -s 0", "fallocate --punch-hole -o 64K -l 4K", "shred -n 1 -s 100"])
def test_bytes_that_were_damaged_in_scratch_are_not_committed(alice, target, scratch, damage):
    job = start_paused(alice, target, "head -c 2M /dev/urandom >x.tmp",
                       "head -c 2M /dev/urandom >y.tmp; mv x.tmp result", "--temp=*.tmp")
    subprocess.run(["find", scratch, "-type", "f", "-size", "+1M", "-exec", *damage.split(), "{}", ";"], check=True)
    job.proceed().wait(74)
    assert "result" in job.stderr and "scratch" in job.stderr
    assert visible(target) == []


@pytest.mark.parametrize("is_made_again", [True, False])
def test_a_target_that_was_renamed_is_named(alice, target, workdir, is_made_again, assert_clean):
    job = start_paused(alice, target, "echo result >f", "")
    moved = target.rename(workdir / "moved")
    if is_made_again:
        alice.mkdir(target)
    job.proceed().wait(74)
    assert str(moved) in job.stderr and "committed" not in job.stderr
    assert visible(moved) == []
    alice.canny("commit", job.id, "-t", moved)
    assert (moved / "f").read_text() == "result\n"
    assert_clean(moved)


def test_output_whose_target_is_gone_can_be_exported_and_discarded(alice, slowfs, workdir, assert_clean):
    storage = slowfs(rtt_us=0)
    target = alice.mkdir(storage.mnt / "out")
    job = start_paused(alice, target, "mkdir d", "echo kept >d/f", "--give-up-after=1s")
    storage.fail()
    job.proceed().wait(74)
    storage.resume()
    shutil.rmtree(target)
    alice.canny("export", job.id, workdir / "saved")
    assert (workdir / "saved/d/f").read_text() == "kept\n"
    alice.canny("rollback", job.id)
    assert listed(alice) == [] and os.listdir(storage.back) == []
    assert_clean()
