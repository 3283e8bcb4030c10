"""A transaction over two file systems that is killed, stalls, or loses one of its targets."""
import random
import re
import shutil
import signal
import subprocess
import time

import pytest

from rig.trees import differences
from support import names, snapshot
from support.kills import JOB, OLD_TREE
from support.transactions import erase, hold, kill_all, listed, manifests, start_waiting, stop_at, visible


class TargetPairs:
    """Makes pairs of old trees on two file systems, and judges what is left of them."""

    def __init__(self, user, storages):
        self.user, self.storages, self.rounds = user, storages, 0
        self.renew()
        self.old = self.snapshots()[0]
        user.sh(JOB, cwd=self.paths[0])
        self.new = self.snapshots()[0]

    def renew(self):
        self.rounds += 1
        self.paths = [storage.mnt / str(self.rounds) for storage in self.storages]
        self.disks = [storage.back / str(self.rounds) for storage in self.storages]
        for disk in self.disks:
            self.user.sh(f"mkdir {disk}; cd {disk}; {OLD_TREE}")

    def arguments(self):
        return self.user, self.paths[0], f"{JOB}\ncd {self.paths[1]}\n{JOB}", "-t", self.paths[1]

    def snapshots(self):
        return [{path: entry for path, entry in snapshot(disk, ignore=["holes"]).items() if b".canny-" not in path}
                for disk in self.disks]

    def outcome(self):
        """Returns "old" or "new", which must be true of both targets."""
        trees = self.snapshots()
        outcome = "new" if trees[0] == self.new else "old"
        assert [differences(tree, getattr(self, outcome)) for tree in trees if tree != getattr(self, outcome)] == []
        return outcome

    def kill_while_publishing(self):
        for _ in range(20):
            self.renew()
            job = start_waiting(*self.arguments()).proceed()
            stop_at("attaching", job, self.disks[1])
            kill_all(job)
            if all(name.startswith(("attaching", "detaching")) for name in manifests(*self.disks)) and all(
                    manifests(disk) for disk in self.disks):
                return listed(self.user, self.paths[0])[0]["id"]
        pytest.fail("no kill came while both targets were being published")


@pytest.fixture
def pairs(alice, slowfs):
    return TargetPairs(alice, [slowfs(rtt_us=500), slowfs(rtt_us=1500)])


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 20))])
def test_a_kill_at_any_moment_leaves_both_old_or_both_new(pairs, alice, scratch, seed, assert_clean):
    """--long gives 200 kills."""
    rng = random.Random(seed)
    pairs.renew()
    began = time.monotonic()
    job = start_waiting(*pairs.arguments())
    running = time.monotonic() - began
    job.proceed().wait()
    ending = time.monotonic() - began - running

    kills = 0
    while kills < 10:
        pairs.renew()
        if rng.random() < 0.2:
            job = alice.start_job(*pairs.arguments()[1:])
            time.sleep(rng.uniform(0, running))
        else:
            job = start_waiting(*pairs.arguments()).proceed()
            time.sleep(rng.uniform(0, ending))
        if kill_all(job).status == -signal.SIGKILL:
            kills += 1
        else:
            ending *= 0.8  # it had ended already
        states = [[name.split("@")[0] for name in manifests(disk)] for disk in pairs.disks]
        erase(scratch)
        shutil.rmtree(alice.home / ".local", ignore_errors=True)
        first, second = rng.sample(pairs.paths, 2)
        if rng.random() < 0.3:
            recovery = alice.start("canny", "recover", second)
            time.sleep(rng.uniform(0, ending))
            kill_all(recovery)
        alice.canny("recover", first)
        outcome = pairs.outcome()
        assert job.status != 0 or outcome == "new"
        alice.canny("recover", second)
        for row in listed(alice, first):
            assert (row["state"], outcome) == ("held", "old")
            command, outcome = rng.choice([("commit", "new"), ("rollback", "old")])
            alice.canny(command, row["id"], "-t", first)
        assert pairs.outcome() == outcome
        assert [name for disk in pairs.disks for name in names(disk) if ".canny-" in name] == []
        print(f"status {job.status} in {states} left {outcome}")


@pytest.mark.parametrize("missing, stand_in", [(0, False), (1, True)])
def test_nothing_is_guessed_while_a_target_is_out_of_reach(pairs, alice, missing, stand_in):
    """An empty directory in the target's place is what a file system leaves when it is not mounted."""
    dead = pairs.kill_while_publishing()
    gone, left = pairs.paths[missing], pairs.paths[1 - missing]
    gone.rename(gone.with_name("away"))
    if stand_in:
        alice.mkdir(gone)
    before = names(pairs.disks[1 - missing])
    for words in (["recover", left], ["recover", "--force", left], ["recover", "--dry-run", left],
                  ["commit", "--force", dead, "-t", left], ["rollback", dead, "-t", left],
                  ["run", "-t", left, "--", "true"]):
        assert f"also writes to {gone}" in alice.canny(*words, status=75).stderr
    assert str(gone) in listed(alice, left)[0]["reason"]
    assert names(pairs.disks[1 - missing]) == before
    gone.with_name("away").rename(gone)
    alice.canny("recover", left)
    assert pairs.outcome() == "new"


def test_a_new_job_in_one_target_finishes_a_dead_commit_in_both(pairs, alice):
    pairs.kill_while_publishing()
    assert "finished transaction" in alice.job(pairs.paths[1], "true").stderr
    assert pairs.outcome() == "new"


def test_a_rollback_undoes_a_dead_commit_in_both(pairs, alice):
    alice.canny("rollback", pairs.kill_while_publishing(), "-t", pairs.paths[1])
    assert pairs.outcome() == "old"


@pytest.fixture
def held(alice, target, workdir):
    """Returns the id of a held transaction, and its second target."""
    other = alice.mkdir(workdir / "other")
    return hold(alice, target, f"echo 1 >result; echo 2 >{other}/frames", "-t", other), other


def test_a_renamed_target_is_named_with_its_new_path(alice, target, held):
    name, other = held
    moved = other.rename(other.with_name("moved"))
    alice.canny("commit", name, status=75)
    alice.canny("commit", name, "-t", moved)
    assert names(target) == ["result"] and names(moved) == ["frames"]


def test_a_target_that_is_renamed_during_the_job_is_committed_as_the_receipt_says(alice, target, workdir):
    other = alice.mkdir(workdir / "other")
    job = start_waiting(alice, target, 'touch result "$CANNY_OUT_2/frames"', "-t", other, "--capture=side")
    moved = other.rename(workdir / "moved")
    alice.sh(re.search(r"keep: (canny commit \w+)", job.proceed().wait(74).stderr)[1])
    assert names(target) == ["result"] and names(moved) == ["frames"]


def test_a_copy_of_a_target_does_not_act_on_the_others(alice, target, held):
    name, other = held
    alice.run("cp", "-a", other, "copy")
    assert "copy of that directory" in alice.canny("rollback", name, "-t", "copy", status=75).stderr
    alice.canny("rollback", "--force", name, "-t", "copy", env={"XDG_STATE_HOME": "/nonexistent"})
    alice.canny("commit", name)
    assert names(target) == ["result"] and names(other) == ["frames"]


def test_another_disk_with_the_same_inode_numbers_is_not_taken_for_the_target(alice, target, small_disk):
    """As with the local disks of two nodes."""
    disk = small_disk("ext4", 8 << 20)
    name = hold(alice, target, f"touch result {disk}/frames", "-t", disk)
    subprocess.run(["umount", disk], check=True)
    disk.rmdir()
    time.sleep(1.1)  # mkfs gives the top directory a birth time in whole seconds.
    small_disk("ext4", 8 << 20)
    assert "another directory here" in alice.canny("rollback", name, status=75).stderr


def test_a_target_that_hangs_holds_up_no_unrelated_transaction(alice, target, slowfs):
    storage = slowfs()
    hold(alice, target, f"touch a {storage.mnt}/b", "-t", storage.mnt)
    storage.hang()
    alice.canny("commit", hold(alice, target, "touch mine"))
    storage.resume()
    assert visible(target) == ["mine"]


def test_only_force_gives_up_on_a_target_that_is_gone(alice, target, held, workdir):
    name, other = held
    shutil.rmtree(other)
    assert f"canny rollback --force {name}" in alice.canny("rollback", name, status=75).stderr
    assert f"lacks the output for {other}" in alice.canny("export", name, "saved").stderr
    assert (workdir / "saved" / target.relative_to("/") / "result").exists()
    assert f", {target} is unchanged" in alice.canny("rollback", "--force", name).stderr
    assert names(target) == []


def test_a_target_that_comes_back_after_force_is_cleaned_by_the_printed_command(alice, held):
    name, other = held
    away = other.rename(other.with_name("away"))
    alice.canny("rollback", "--force", name)
    away.rename(other)
    assert listed(alice, other)[0]["next"] == f"canny export {name} -t {other} DIR"
    alice.sh(re.search(r"discard: (.*)", alice.canny("recover", other).stdout)[1])
    assert names(other) == []


def test_a_full_target_is_named(alice, target, small_disk):
    full = alice.mkdir(small_disk("tmpfs", 1 << 20) / "full")
    job = alice.job(target, f"head -c 3M /dev/urandom >{full}/big", "-t", full, "--give-up-after=1s", status=74)
    assert f"in {full}: cannot write big" in job.stderr


@pytest.mark.parametrize("purged", [0, 1])
def test_no_target_is_committed_once_another_has_lost_its_manifest(alice, target, held, purged):
    name, other = held
    shutil.rmtree((target, other)[purged] / f".canny-{name}")
    assert "no longer has its manifest" in alice.canny("commit", name, status=74).stderr
    [row] = listed(alice)
    assert row["next"].startswith("canny export")
    alice.canny("rollback", name)
    assert names(target) == names(other) == []


@pytest.mark.parametrize("trouble", ["fail", "hang"])
@pytest.mark.parametrize("troubled", [[0], [1], [0, 1]])
def test_output_for_a_failing_target_is_kept_and_no_other_is_published(alice, slowfs, trouble, troubled, assert_clean):
    storages = [slowfs(rtt_us=200), slowfs(rtt_us=200)]
    first, second = (storage.mnt for storage in storages)
    script = f"exec 3>result 4>{second}/frames; echo ready; read -r _; echo 1 >&3; echo 2 >&4"
    job = alice.start_job(first, script, "-t", second, "--give-up-after=2s", stdin=subprocess.PIPE)
    job.wait_for("ready")
    for index in troubled:
        getattr(storages[index], trouble)()
    job.popen.stdin.write(b"\n")
    job.wait_for("keep: canny commit")
    for storage in storages:
        storage.resume()
    job.wait(74)
    assert [visible(storage.back) for storage in storages] == [[], []]
    alice.canny("recover", second)
    [row] = listed(alice)
    assert row["state"] == "stalled"
    alice.canny("commit", row["id"])
    assert [(first / "result").read_text(), (second / "frames").read_text()] == ["1\n", "2\n"]
    assert_clean(*(storage.back for storage in storages))


def test_saved_output_is_exported_after_all_targets_are_deleted(alice, target, workdir, assert_clean):
    other = alice.mkdir(workdir / "other")
    job = start_waiting(alice, target, f"echo 1 >result; echo 2 >{other}/frames", "-t", other, "--give-up-after=1s")
    for path in (target, other):
        shutil.rmtree(path.rename(path.with_name("gone")))
    job.proceed().wait(74)
    [row] = listed(alice)
    alice.canny("export", row["id"], "saved")
    saved = [workdir / "saved" / path.relative_to("/") for path in (target / "result", other / "frames")]
    assert [path.read_text() for path in saved] == ["1\n", "2\n"]
    alice.canny("rollback", row["id"])
    assert_clean()
