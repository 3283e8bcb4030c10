"""A commit that keeps old versions, and an undo, can be killed at any moment."""
import os
import random
import signal

import pytest

from rig.trees import assert_same_tree, differences, snapshot
from support.transactions import erase, kill_all, listed, start_paused, stop_at, visible

OLD_TREE = "mkdir d gone; seq 2000 >edited; for n in {1..12}; do echo old | tee d/$n gone/$n; done"
CHANGES = "for n in {1..12}; do echo new >d/$n; done; rm -r gone; echo X 1<>edited; mkdir new; echo new >new/f"


def without_hidden(tree):
    return {name: entry for name, entry in tree.items() if b".canny-" not in name}


@pytest.mark.seeds(4)
def test_a_killed_undo_is_finished_or_can_be_repeated(alice, slowfs, scratch, seed, assert_clean):
    storage = slowfs(rtt_us=1000)
    alice.sh(OLD_TREE, cwd=storage.mnt)
    start = snapshot(storage.back)
    name = alice.job(storage.mnt, CHANGES, "--keep-old=1h", "--json").json()["id"]
    committed = without_hidden(snapshot(storage.back))
    enough = storage.counters()["round_trips"] + random.Random(seed).randrange(40, 500)
    undo = alice.start("canny", "undo", name)
    while undo.popen.poll() is None and storage.counters()["round_trips"] < enough:
        pass
    kill_all(undo)
    erase(scratch)
    alice.canny("recover", storage.mnt)
    for held in listed(alice, storage.mnt):
        alice.canny("rollback", held["id"])
    if differences(snapshot(storage.back), start):
        assert_same_tree(without_hidden(snapshot(storage.back)), committed)
        alice.canny("undo", name)
    assert_same_tree(storage.back, start)
    assert_clean(storage.back)


LATER = {"new/f": "echo later >>new/f", "new/g": "echo later >new/g", "d/1": "mv ours/file d/1",
         "new/ours/file": "mv ours new"}


@pytest.mark.parametrize("crashes, path", [(True, None), (False, "new/f"), *((True, path) for path in list(LATER)[1:])])
def test_a_change_before_the_commit_has_made_its_record_is_a_conflict(alice, slowfs, crashes, path):
    storage = slowfs(rtt_us=10000)
    alice.sh(f"{OLD_TREE}; mkdir ours; echo old >ours/file", cwd=storage.back)
    job = start_paused(alice, storage.mnt, CHANGES, "", "--keep-old=1h")
    stop_at("done", job.proceed(), storage.back)
    os.killpg(job.pid, signal.SIGSTOP)
    alice.sh(LATER.get(path, ":"), cwd=storage.back)
    if crashes:
        kill_all(job)
        alice.canny("recover", storage.mnt)
    else:
        os.killpg(job.pid, signal.SIGCONT)
        job.wait()
    assert "gone" not in visible(storage.back)
    if path:
        assert path in alice.canny("undo", job.id, status=75).stderr
    alice.canny("undo", job.id, *["--on-conflict=theirs"] * bool(path))
    assert (storage.back / "gone/1").exists() and (storage.back / (path or "d/1")).exists()
