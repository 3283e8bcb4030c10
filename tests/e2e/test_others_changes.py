"""What another writer has changed is never overwritten, and what it changed before the job is no conflict."""
import pytest

from support import PROJECT_GID, assert_same_tree
from support.transactions import start_paused

EDIT_IN_PLACE = "printf {} | dd of=f conv=notrunc status=none"


@pytest.fixture(params=["alice", "bob"])
def storage(request, slowfs):
    """It has a file f of alice's or of bob's, which both can write to."""
    mounted = slowfs(rtt_us=0)
    request.getfixturevalue(request.param).sh(f"echo 0000000000 >f; chgrp {PROJECT_GID} f; chmod 666 f",
                                              cwd=mounted.mnt)
    return mounted


@pytest.mark.parametrize("checkpoints", [1, 2])
def test_a_refused_checkpoint_does_not_weaken_the_check(alice, bob, storage, checkpoints):
    job = start_paused(alice, storage.mnt, EDIT_IN_PLACE.format("AAAA"), "! canny checkpoint\n" * checkpoints + ":")
    bob.sh(f"sleep 0.05; {EDIT_IN_PLACE.format('BBBB')}", cwd=storage.mnt)
    job.proceed().wait(75)
    assert (storage.back / "f").read_text() == "BBBB000000\n"


def test_a_stall_does_not_weaken_the_check(alice, bob, storage):
    job = start_paused(alice, storage.mnt, EDIT_IN_PLACE.format("AAAA"), "", "--give-up-after=1s")
    storage.fail()
    job.proceed().wait(74)
    storage.resume()
    bob.sh(EDIT_IN_PLACE.format("BBBB"), cwd=storage.mnt)
    for _ in range(2):
        alice.canny("commit", job.id, status=75)
    assert (storage.back / "f").read_text() == "BBBB000000\n"


CHANGES = {"grown": "echo second version >f", "emptied": ": >f", "replaced": "echo another inode >new; mv new f"}
USES = {"read": "cat f", "read-write": "cat <>f; printf X 1<>f", "append": "echo more >>f",
        "truncate": "truncate -s 9 f", "overwrite": "echo mine >f", "remove": "rm f", "rename": "mv f g; cat g"}


@pytest.fixture
def stale(alice, slowfs):
    """A client that has cached deep/CHANGE/USE/f from before another client made each change."""
    other = slowfs(rtt_us=0)
    client = slowfs(rtt_us=0, back=other.back, stale_s=60)
    alice.sh(f"mkdir -p deep/{{{','.join(CHANGES)}}}/{{{','.join(USES)}}}; for d in deep/*/*; do echo old >$d/f; done",
             cwd=other.mnt)
    cached = alice.sh("stat -c %s deep/*/*/f", cwd=client.mnt).stdout
    for name, change in CHANGES.items():
        alice.sh(f"for d in deep/{name}/*; do (cd $d; {change}); done; sleep 0.05", cwd=other.mnt)
    paths = [f"deep/{change}/{use}/f" for change in CHANGES for use in USES]
    assert alice.run("stat", "-c", "%s", *paths, cwd=client.mnt).stdout == cached
    return client


def test_a_job_sees_what_changed_behind_its_clients_cache(alice, stale, workdir):
    script = "\n".join(f"(cd deep/{change}/{use}; {USES[use]})" for change in CHANGES for use in USES)
    alice.run("cp", "-r", stale.back, "copy")
    assert alice.job(stale.mnt, script).stdout == alice.sh(script, cwd=workdir / "copy").stdout
    assert_same_tree(stale.back / "deep", workdir / "copy/deep", ignore=["holes"])


def test_cp_copies_what_changed_behind_its_clients_cache(alice, stale, workdir):
    alice.canny("cp", stale.mnt / "deep/grown/read/f", "file")
    assert (workdir / "file").read_text() == "second version\n"
    alice.canny("cp", stale.mnt / "deep", "copy")
    assert_same_tree(workdir / "copy", stale.back / "deep")
