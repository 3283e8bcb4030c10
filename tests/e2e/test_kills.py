"""Real SIGKILL, with scratch erased. `--seeds 0:50` gives 500 rounds on each file system."""
import os
import random
import shutil
import signal
import subprocess
import time

import pytest

from rig.trees import differences
from support import litter, snapshot, wait_until
from support.transactions import erase, kill_all, listed, start_waiting

OLD_TREE = """
mkdir -p keep/deep doomed/deep moving left right
for name in replaced appended edited linked removed moved restricted keep/deep/f doomed/deep/f moving/f left/l right/r
do seq 20000 | sed "s|^|$name|" >$name; done
ln linked keep/twin
"""

# Every kind of step: add, replace, patch, remove, move, swap and attributes.
JOB = """
mkdir -p new/deep; seq 100000 >new/deep/f; ln -s deep new/link; echo added >keep/deep/added
echo new >replaced; echo more >>appended; echo new >linked
printf edit | dd of=edited bs=1 seek=5000 conv=notrunc status=none
rm -r removed doomed; mv moved keep/; mv moving new/; echo inside >new/moving/g
mv left swap; mv right left; mv swap right
chmod 600 restricted; echo 0 >.exitcode
"""


class Arena:
    """Makes old trees, and judges what recovery leaves of them. `near` and `far` are two views of one directory."""

    def __init__(self, user, scratch, near, far, back):
        self.user, self.scratch, self.near, self.far, self.back = user, scratch, near, far, back
        self.rounds = 0
        self.old = self.snapshot(self.fresh())
        name = self.fresh()
        user.sh(JOB, cwd=back / name)
        self.new = self.snapshot(name)

    def fresh(self):
        self.rounds += 1
        self.user.sh(f"mkdir {self.rounds}; cd {self.rounds}; {OLD_TREE}", cwd=self.back)
        return str(self.rounds)

    def snapshot(self, name):
        return snapshot(self.back / name, ignore=["holes"])

    def recover(self, name, job):
        """Returns "old" or "new"."""
        erase(self.scratch)
        shutil.rmtree(self.user.home / ".local", ignore_errors=True)
        self.user.canny("recover", self.far / name)
        for row in listed(self.user, self.far / name):
            assert row["state"] == "held"
            visible = {path: entry for path, entry in self.snapshot(name).items() if b".canny-" not in path}
            assert not differences(visible, self.old)
            self.user.canny("commit" if self.rounds % 2 else "rollback", row["id"], "-t", self.far / name)
        tree = self.snapshot(name)
        assert litter(self.back / name) == []
        if job.status != 0 and tree == self.old:
            return "old"
        assert not differences(tree, self.new), job
        return "new"


@pytest.fixture(params=["slowfs", "gluster"])
def arena(request, alice, scratch):
    if request.param == "gluster":
        first, second = request.getfixturevalue("gluster")
        return Arena(alice, scratch, first, second, second)
    storage = request.getfixturevalue("slowfs")(rtt_us=500)
    return Arena(alice, scratch, storage.mnt, storage.mnt, storage.back)


@pytest.mark.seeds(1)
def test_a_kill_at_any_moment_leaves_the_old_tree_or_the_new(arena, alice, seed):
    dice = random.Random(seed)
    began = time.monotonic()
    job = start_waiting(alice, arena.near / arena.fresh(), JOB)
    running = time.monotonic() - began
    job.proceed().wait()
    ending = time.monotonic() - began - running

    for _ in range(10):
        name = arena.fresh()
        if dice.random() < 0.2:
            job = alice.start_job(arena.near / name, JOB)
            time.sleep(dice.uniform(0, running))
        else:
            job = start_waiting(alice, arena.near / name, JOB).proceed()
            time.sleep(dice.uniform(0, ending))
        kill_all(job)
        if dice.random() < 0.3:
            recovery = alice.start("canny", "recover", arena.far / name)
            time.sleep(dice.uniform(0, ending / 2))
            kill_all(recovery)
        print(arena.recover(name, job))


def state_of(target):
    """The first word of the manifest's name."""
    try:
        return {name.split(".")[0] for manifest in target.glob(".canny-" + "?" * 12) for name in os.listdir(manifest)}
    except OSError:
        return set()


def stop_at(state, job, target):
    while state not in state_of(target):
        assert job.popen.poll() is None, f"never saw {state}: {job}"


@pytest.mark.parametrize("state", ["open", "ready", "detaching", "attaching", "done"])
def test_term_and_then_kill_in_each_state(alice, slowfs, scratch, state):
    storage = slowfs(rtt_us=2000)
    arena = Arena(alice, scratch, storage.mnt, storage.mnt, storage.back)
    name = arena.fresh()
    job = start_waiting(alice, storage.mnt / name, JOB).proceed()
    stop_at(state, job, storage.back / name)
    job.send_signal(signal.SIGTERM)
    time.sleep(0.004)
    outcome = arena.recover(name, kill_all(job))
    assert outcome == "new" or state in ("open", "ready")


def test_a_start_finishes_its_users_half_published_commit_and_waits_for_no_others(alice, bob, slowfs, scratch):
    storage = slowfs(rtt_us=2000)
    arena = Arena(alice, scratch, storage.mnt, storage.mnt, storage.back)
    name = arena.fresh()
    (storage.back / name).chmod(0o777)
    job = start_waiting(alice, storage.mnt / name, JOB).proceed()
    stop_at("attaching", job, storage.back / name)
    kill_all(job)
    assert listed(alice)[0]["state"] == "half_published"
    assert "alice" in bob.job(storage.mnt / name, "touch his", status=75).stderr
    assert alice.job(storage.mnt / name, "cat .exitcode replaced").stdout == "0\nnew\n"
    (storage.back / name).chmod(0o755)
    assert not differences(arena.snapshot(name), arena.new)


def test_an_owner_on_another_node_is_displaced_only_by_force(alice, target, root):
    as_alice = f"setpriv --reuid={alice.uid} --regid={alice.gid} --init-groups"
    elsewhere = root.start("unshare", "--uts", "--mount", "sh", "-c",
                           "hostname far; cat /proc/sys/kernel/random/uuid >boot; chmod 644 boot; "
                           "mount --bind boot /proc/sys/kernel/random/boot_id; "
                           f"exec {as_alice} canny extract - -C {target}", stdin=subprocess.PIPE)
    wait_until(lambda: [row for row in listed(alice, target) if row["job"]])
    kill_all(elsewhere)
    [row] = listed(alice, target)
    assert (row["state"], row["owner"]["host"]) == ("unknown", "far")
    assert "--force" in alice.canny("rollback", row["id"], "-t", target, status=75).stderr
    assert "may still be running on far" in alice.canny("recover", target, status=75).stdout
    assert "rolled back" in alice.canny("recover", target, "--force").stdout
    assert litter(target) == []
