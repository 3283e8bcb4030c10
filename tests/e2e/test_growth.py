"""A long job's manifest and memory follow what it has changed, and not what it has deleted or looked at."""
import subprocess

import pytest

from support import KIB, MIB, assert_same_tree, names, wait_until
from support.transactions import kill_all, start_paused, visible, wait_until_shipped

# Each round waits until its files have shipped, so that the manifest gets their records.
TEMPORARY_FILES = """python3 -Sc '
import os, sys
for number in range(int(sys.argv[1])):
    for n in range(500):
        os.symlink(str(number), f"tmp{n}")
    sys.stdin.readline()
    for n in range(500):
        os.unlink(f"tmp{n}")' """


def staged_links(target, text):
    found = subprocess.run(["find", target, "-lname", str(text)], capture_output=True)
    return len(found.stdout.splitlines())


def churn(user, target, rounds):
    """Starts a job that keeps d/early and d/late, and makes and deletes many files between the two."""
    script = f"mkdir d; echo early >d/early; {TEMPORARY_FILES} {rounds}; echo late >d/late"
    job = start_paused(user, target, "", f"{script}\necho churned; read -r _", "--hold").proceed()
    for number in range(rounds):
        wait_until(lambda: staged_links(target, number) >= 500)
        job.proceed()
    return job.wait_for("churned")


def shown(user, transaction):
    return user.canny("show", "--json", transaction).json()["outputs"]


def outputs(user, transaction):
    return [output["path"] for output in shown(user, transaction)]


@pytest.fixture
def churned(alice, target):
    """A job whose records have moved to the output log."""
    job = churn(alice, target, 8)
    wait_until(lambda: list(target.glob(".canny-*/outputs-0")) and outputs(alice, job.id) == ["d", "d/early", "d/late"])
    return job


def test_a_held_transaction_does_not_depend_on_the_output_log(alice, target, churned, assert_clean):
    churned.proceed().wait()
    next(target.glob(".canny-*/outputs-0")).unlink()
    assert outputs(alice, churned.id) == ["d", "d/early", "d/late"]
    alice.canny("commit", churned.id)
    assert visible(target) == ["d", "d/early", "d/late"]
    assert_clean(target)


def test_a_dead_transaction_is_exported_and_rolled_back_with_its_output_log(alice, target, churned, workdir):
    kill_all(churned)
    alice.canny("export", churned.id, workdir / "copy")
    assert [(workdir / "copy/d" / name).read_text() for name in ("early", "late")] == ["early\n", "late\n"]
    alice.canny("recover", target)
    assert names(target) == []


def test_an_unreadable_output_log_does_not_block_recovery(alice, target, churned):
    kill_all(churned)
    next(target.glob(".canny-*/outputs-0")).write_text("this is no log\n" * 10)
    alice.canny("recover", target)
    assert names(target) == []


@pytest.mark.long
def test_the_records_of_deleted_files_take_bounded_space(alice, target):
    job = churn(alice, target, 200)
    wait_until(lambda: outputs(alice, job.id) == ["d", "d/early", "d/late"])
    assert sum(path.stat().st_size for path in target.glob(f".canny-{job.id}/*")) < 3000 * KIB
    job.proceed().wait()


# A remount makes the kernel forget all entries that are not in use.
FORGET = 'mount --internal-only --options-mode=ignore -o remount,nosuid,nodev "$PWD"'
TREE = "for d in a b/c b/d; do mkdir -p $d; for n in 1 2 3; do echo $d$n >$d/$n; done; done; ln a/1 b/link; ln -s 1 a/s"


@pytest.mark.parametrize("between", [":", "canny checkpoint -q"])
def test_entries_that_the_kernel_forgets_come_back_as_they_were(root, workdir, between):
    steps = ["find . -printf '%p %y %n\\n' | sort", "cat a/2 b/link a/s", "echo more >>a/1", "cat b/link", "mv b/c a/c",
             "rm b/d/1", "! rmdir b/d", "mkdir new; echo x >new/x; ln -s x new/s", "chmod 600 a/c/2", "rm -r b/d",
             "cat new/s", "mv new a/c/new", "find . ! -type d -printf '%p %y %n %s %m\\n' | sort"]
    script = "\n".join(f"{step}; {between}; {FORGET}" for step in steps)
    direct, target = (root.mkdir(workdir / name) for name in ("direct", "under-canny"))
    for directory in direct, target:
        root.sh(TREE, cwd=directory)
    assert root.job(target, script).stdout == root.sh("\n".join(steps), cwd=direct).stdout
    assert_same_tree(target, direct)


@pytest.mark.parametrize("look, change, write", [
    ("test ! -e d/out", "echo theirs >d/out", "echo mine >d/out"),
    ("ls d; test ! -e d/out", "echo theirs >d/out", "echo mine >d/out"),
    ("readlink d/latest", "ln -sfn v2 d/latest", "ln -sfn mine d/latest")])
def test_what_the_job_acted_on_is_still_checked_after_the_kernel_forgets(root, workdir, look, change, write):
    target = root.mkdir(workdir / "under-canny")
    root.sh("mkdir d; ln -s v1 d/latest", cwd=target)
    # The lookup of a new name is answered after the kernel's FORGET requests.
    job = start_paused(root, target, f"{look}; {FORGET}; test ! -e other", write)
    root.sh(change, cwd=target)
    job.proceed().wait(status=75)


def test_a_commit_on_a_full_target_keeps_the_records_of_what_has_shipped(alice, small_disk, scratch, workdir):
    disk = small_disk("tmpfs", 8 * MIB)
    target = alice.mkdir(disk / "out")
    job = start_paused(alice, target, "mkdir d; for n in $(seq 300); do echo $n >d/$n; done", "seq 50000 >d/late",
                       "--give-up-after", "1s")
    wait_until(lambda: sum(output["complete"] for output in shown(alice, job.id)) == 301)
    alice.sh("! cat /dev/zero >filler", cwd=alice.mkdir(disk / "other"))
    job.proceed().wait(status=74)
    alice.canny("commit", "--give-up-after", "1s", job.id, status=74)
    assert set(outputs(alice, job.id)) >= {f"d/{n}" for n in range(1, 301)}


def test_an_idle_open_file_still_ships_after_checkpoints(alice, target):
    job = start_paused(alice, target, "exec 3>log; echo a >&3; canny checkpoint -q; canny checkpoint -q; "
                                      "echo late-line >&3; sync log", ":")
    wait_until_shipped(target, "late-line")
    job.proceed().wait()
