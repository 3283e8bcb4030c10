"""Real SIGKILL, with scratch erased. --long gives 500 rounds on each file system."""
import os
import random
import shutil
import signal
import time

import pytest

from rig.trees import differences
from support import snapshot, wait_until
from support.kills import JOB, OLD_TREE
from support.transactions import erase, kill_all, listed, manifests, start_waiting, stop_at


class KillTargets:
    """Makes old trees, and judges what recovery leaves of them.

    Jobs write through `near`. Recovery works through `far`, which has the old tree in its caches. The trees are read
    from the servers' own `disks`: a GlusterFS client can go on showing a directory that another one has swapped.
    """

    def __init__(self, user, scratch, near, far, disks):
        self.user, self.scratch, self.near, self.far, self.disks = user, scratch, near, far, disks
        self.rounds = 0
        self.old = self.snapshot(self.fresh())
        name = self.fresh()
        user.sh(JOB, cwd=far / name)
        self.new = self.snapshot(name)

    def fresh(self):
        self.rounds += 1
        self.user.sh(f"mkdir {self.rounds}; cd {self.rounds}; {OLD_TREE} sync -- *", cwd=self.far)
        return str(self.rounds)

    def snapshot(self, name):
        """Leaves out GlusterFS's own xattrs and links, and its pointers from one brick to the other."""
        return {path: {**entry, "links": entry.get("links", (0, []))[1]}
                for disk in self.disks for path, entry in snapshot(disk / name, ignore=["holes", "xattrs"]).items()
                if entry["mode"] != "0o1000"}

    def recover(self, name, job, kept=("held",)):
        """Returns "old" or "new". `kept` has the states in which recovery may leave the transaction."""
        erase(self.scratch)
        shutil.rmtree(self.user.home / ".local", ignore_errors=True)
        print(self.user.canny("recover", "-v", self.far / name).stderr, end="")
        outcome = "new" if job.status == 0 or self.snapshot(name) == self.new else "old"
        for row in listed(self.user, self.far / name):
            assert row["state"] in kept and outcome == "old"
            visible = {path: entry for path, entry in self.snapshot(name).items() if b".canny-" not in path}
            assert not differences(visible, self.old)
            command, outcome = ("commit", "new") if row["state"] == "held" and self.rounds % 2 else ("rollback", "old")
            self.user.canny(command, row["id"], "-t", self.far / name)
        tree = self.snapshot(name)
        assert not differences(tree, getattr(self, outcome)), f"nor is it new: {differences(tree, self.new)} {job}"
        return outcome


def slow_targets(user, scratch, storage):
    return KillTargets(user, scratch, storage.mnt, storage.mnt, [storage.back])


@pytest.fixture(params=["slowfs", "gluster"])
def targets(request, alice, scratch, slowfs, gluster, gluster_volume):
    if request.param == "slowfs":
        return slow_targets(alice, scratch, slowfs(rtt_us=500))
    return KillTargets(alice, scratch, *gluster, [brick / gluster[0].name for brick in gluster_volume.bricks])


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 50))])
def test_a_kill_at_any_moment_leaves_the_old_tree_or_the_new(targets, alice, seed):
    rng = random.Random(seed)
    name = targets.fresh()
    began = time.monotonic()
    job = start_waiting(alice, targets.near / name, JOB)
    running = time.monotonic() - began
    job.proceed().wait()
    ending = time.monotonic() - began - running

    kills = 0
    while kills < 10:
        name = targets.fresh()
        if rng.random() < 0.2:
            job = alice.start_job(targets.near / name, JOB)
            time.sleep(rng.uniform(0, running))
        else:
            job = start_waiting(alice, targets.near / name, JOB).proceed()
            time.sleep(rng.uniform(0, ending))
        if kill_all(job).status == -signal.SIGKILL:
            kills += 1
        else:
            ending *= 0.8  # it had ended already
        left = manifests(*(disk / name for disk in targets.disks))
        if rng.random() < 0.3:
            recovery = alice.start("canny", "recover", targets.far / name)
            while recovery.popen.poll() is None and manifests(*(disk / name for disk in targets.disks)) == left:
                time.sleep(0.002)
            time.sleep(rng.uniform(0, ending / 2))
            kill_all(recovery)
        state = min(left, default="no state").split("@")[0]
        print(f"status {job.status} in {state} left {targets.recover(name, job)}")


@pytest.mark.parametrize("state", ["open", "ready", "detaching", "attaching", "done"])
def test_term_and_then_kill_in_each_state(alice, slowfs, scratch, state):
    storage = slowfs(rtt_us=2000)
    targets = slow_targets(alice, scratch, storage)
    name = targets.fresh()
    job = start_waiting(alice, storage.mnt / name, JOB).proceed()
    stop_at(state, job, storage.back / name)
    job.send_signal(signal.SIGTERM)
    time.sleep(0.004)
    # A job that is killed while it is being held is kept for export.
    kept = ("held", "stalled") if state == "open" else ("held",)
    assert targets.recover(name, kill_all(job), kept) == "new" or state in ("open", "ready")


@pytest.mark.parametrize("targets", ["gluster"], indirect=True)
def test_a_client_that_remembers_the_old_names_can_undo_a_commit(targets, alice):
    name = targets.fresh()
    job = start_waiting(alice, targets.near / name, JOB).proceed()
    stop_at("attaching", job, *(disk / name for disk in targets.disks))
    kill_all(job)
    [row] = listed(alice, targets.far / name)
    if row["state"] != "half_published":
        pytest.skip("the commit outran the kill")
    alice.canny("rollback", row["id"], "-t", targets.far / name)
    assert not differences(targets.snapshot(name), targets.old)


def test_a_start_finishes_its_users_half_published_commit_and_waits_for_no_others(alice, bob, slowfs, scratch):
    storage = slowfs(rtt_us=2000)
    targets = slow_targets(alice, scratch, storage)
    name = targets.fresh()
    (storage.back / name).chmod(0o777)
    job = start_waiting(alice, storage.mnt / name, JOB).proceed()
    stop_at("attaching", job, storage.back / name)
    kill_all(job)
    assert listed(alice)[0]["state"] == "half_published"
    assert "alice" in bob.job(storage.mnt / name, "touch his", status=75).stderr
    assert alice.job(storage.mnt / name, "cat .exitcode replaced").stdout == "0\nnew\n"
    (storage.back / name).chmod(0o755)
    assert not differences(targets.snapshot(name), targets.new)


def test_show_lists_what_recovery_published(alice, slowfs, scratch):
    storage = slowfs(rtt_us=2000)
    name = slow_targets(alice, scratch, storage).fresh()
    job = start_waiting(alice, storage.mnt / name, JOB).proceed()
    stop_at("attaching", job, storage.back / name)
    kill_all(job)
    [row] = alice.canny("recover", storage.mnt / name, "--json").json()["transactions"]
    assert "new/deep/f" in [output["path"] for output in alice.canny("show", row["id"], "--json").json()["outputs"]]


def test_an_interrupted_job_that_is_killed_in_its_drain_is_kept_for_export(alice, slowfs, scratch, workdir):
    """As when a job's backlog outlasts the time between Slurm's SIGTERM and its SIGKILL."""
    storage = slowfs(rtt_us=500, mbps=1)
    job = start_waiting(alice, storage.mnt, "echo whole >early; head -c 64M /dev/zero >late")
    wait_until(lambda: alice.canny("show", listed(alice)[0]["id"], "--json").json()["outputs"])
    job.send_signal(signal.SIGTERM)
    stop_at("stalled", job, storage.back)
    kill_all(job)
    erase(scratch)
    alice.canny("recover", storage.mnt)
    [row] = listed(alice, storage.mnt)
    assert row["state"] == "stalled"
    assert f"canny export {row['id']}" in alice.canny("commit", row["id"], status=74).stderr
    alice.canny("export", row["id"], workdir / "saved")
    assert (workdir / "saved/early").read_text() == "whole\n" and not (workdir / "saved/late").exists()
    alice.canny("rollback", row["id"])
    assert os.listdir(storage.back) == []
