"""The model test and real SIGKILL on real NFS. Both run only with --long."""
import random
import signal
import time

import pytest

from model.experiment import Experiment
from rig.trees import differences
from support.kills import JOB, OLD_TREE
from support.nfs import ON_NFS, VERSIONS

pytestmark = [ON_NFS, pytest.mark.long, pytest.mark.parametrize("variant", VERSIONS)]


@pytest.mark.seeds(2)
@pytest.mark.parametrize("traits, flags", [("moves checkpoints pauses", []), ("moves pauses", ["--hold"])],
                         ids=["checkpoints", "held"])
def test_random_operations_equal_those_in_a_plain_directory(nfs, traits, flags, seed):
    experiment = Experiment(nfs.alice, nfs.workdir, traits.split(), (nfs.mnt, nfs.back), flags, machine=nfs)
    experiment.check(experiment.generate(seed, 150))
    nfs.assert_clean()


def make_old_tree(nfs, name):
    """Through the second client, which then has the tree in its caches."""
    nfs.alice.sh(f"mkdir {name}; cd {name}; {OLD_TREE}", cwd=nfs.mnt2)
    return name


def states(nfs, name):
    """From the names of the manifests, which are STATE@OWNER."""
    script = "shopt -s nullglob; for path in .canny-*/*@*; do echo ${path##*/}; done"
    return [manifest.partition("@")[0] for manifest in nfs.root.sh(script, cwd=nfs.back / name).stdout.split()]


def recover_from_the_second_client(nfs, name, keep_held):
    """Returns whether the new tree is due, because a held transaction was committed."""
    nfs.root.sh('awk -v "below=$1/" \'index($2, below) == 1 { print $2 }\' /proc/mounts | xargs -r umount --lazy; '
                'find "$@" -mindepth 1 -delete', nfs.scratch, nfs.alice.home)
    nfs.alice.canny("recover", nfs.mnt2 / name)
    rows = nfs.alice.canny("status", "--json", nfs.mnt2 / name).json()["transactions"]
    for row in rows:
        assert row["state"] == "held"
        nfs.alice.canny("commit" if keep_held else "rollback", row["id"], "-t", nfs.mnt2 / name)
    return bool(rows) and keep_held


@pytest.mark.seeds(2)
def test_a_killed_commit_is_recovered_from_the_second_client_to_the_old_tree_or_the_new(nfs, seed):
    def snapshot(name):
        return nfs.snapshot(nfs.back / name, ignore=["holes"])
    rng = random.Random(seed)
    old = snapshot(make_old_tree(nfs, "direct"))
    nfs.alice.sh(JOB, cwd=nfs.mnt2 / "direct")
    new = snapshot("direct")

    job = nfs.alice.start_paused(nfs.mnt / make_old_tree(nfs, "timed"), JOB, "")
    began = time.monotonic()
    job.proceed().wait()
    ending = time.monotonic() - began
    assert not differences(snapshot("timed"), new)

    kills = 0
    for attempt in range(50):
        name = make_old_tree(nfs, f"round{attempt}")
        job = nfs.alice.start_paused(nfs.mnt / name, JOB, "").proceed()
        time.sleep(rng.uniform(0, ending))
        nfs.kill_all()
        if job.wait(None).status == -signal.SIGKILL:
            kills += 1
        else:
            ending *= 0.8  # it had ended already
        left = states(nfs, name)
        must_be_new = recover_from_the_second_client(nfs, name, keep_held=attempt % 2 == 1) or job.status == 0
        tree = snapshot(name)
        print(f"status {job.status} in {left} left the {'new' if tree == new else 'old'} tree")
        assert tree == new or (tree == old and not must_be_new), (left, differences(tree, old), differences(tree, new))
        if kills == 6:
            return
    pytest.fail("the commits outran the kills")
