"""Who may take a transaction from its owner, and what that owner can still do."""
import os
import signal

import pytest

from support import litter, names, wait_until
from support.transactions import hold, kill_all, listed, signal_all, stop_at, visible, wait_until_shipped


@pytest.mark.parametrize("host", ["far", os.uname().nodename], ids=["another name", "the same name"])
def test_an_owner_on_another_node_is_displaced_only_by_force(alice, target, start_elsewhere, host):
    elsewhere = start_elsewhere(host, "canny", "extract", "-", "-C", target)
    wait_until(lambda: [row for row in listed(alice, target) if row["job"]])
    kill_all(elsewhere)
    [row] = listed(alice, target)
    assert (row["state"], row["owner"]["host"]) == ("unknown", host)
    assert "--force" in alice.canny("rollback", row["id"], "-t", target, status=75).stderr
    assert f"may still be running on {host}" in alice.canny("recover", target, status=75).stdout
    assert "rolled back" in alice.canny("recover", target, "--force").stdout
    assert litter(target) == []


def test_a_job_on_a_machine_with_the_same_name_is_left_to_commit(alice, target, start_elsewhere):
    job = start_elsewhere(os.uname().nodename, "canny", "run", "-t", target, "--", "sh", "-c",
                          f"echo result >{target}/f; read -r _")
    wait_until_shipped(target, "result")
    alice.canny("recover", target, status=75)
    job.popen.stdin.write(b"\n")
    job.wait()
    assert names(target) == ["f"]


def test_a_job_that_was_rolled_back_by_force_publishes_nothing(alice, target, start_elsewhere):
    job = start_elsewhere("far", "canny", "run", "-t", target, "--", "sh", "-c",
                          f"echo result >{target}/f; read -r _; echo late >{target}/late")
    wait_until_shipped(target, "result")
    assert "rolled back" in alice.canny("recover", target, "--force").stdout
    job.popen.stdin.write(b"\n")
    assert job.wait(None).status in (74, 75) and "committed" not in job.stderr
    assert visible(target) == []


def test_an_owner_that_wakes_after_a_takeover_hides_nothing(alice, slowfs, start_elsewhere):
    """If it went on detaching, it would take the new entries for the old ones."""
    storage = slowfs(rtt_us=4000)
    alice.sh("for n in {1..40}; do mkdir $n; echo old >$n/f; done", cwd=storage.back)
    held = hold(alice, storage.mnt, "for n in {1..40}; do rm -r $n; mkdir $n; echo new >$n/f; done")
    owner = start_elsewhere("far", "canny", "commit", held, "--workers=1")
    stop_at("detaching", owner, storage.back)
    wait_until(lambda: len(list(storage.back.glob("[0-9]*"))) < 40)
    signal_all(owner, signal.SIGSTOP)
    assert "committed" in alice.canny("recover", storage.back, "--force").stdout
    signal_all(owner, signal.SIGCONT)
    assert "taken over" in owner.wait(75).stderr
    assert [(storage.back / f"{n}/f").read_text() for n in range(1, 41)] == ["new\n"] * 40
    assert litter(storage.back) == []


def test_an_owner_that_wakes_in_the_middle_of_a_patch_writes_no_more(alice, slowfs, start_elsewhere):
    storage = slowfs(rtt_us=4000)
    alice.sh("head -c 32M /dev/zero >f", cwd=storage.back)
    held = hold(alice, storage.mnt, "python3 -c 'import os; f = os.open(\"f\", os.O_WRONLY)\n"
                                    "for n in range(1000): os.pwrite(f, b\"N\", n * 32768)'")
    owner = start_elsewhere("far", "canny", "commit", held)
    with open(storage.back / "f", "rb", buffering=0) as file:
        while os.pread(file.fileno(), 1, 0) != b"N":
            assert owner.popen.poll() is None
    signal_all(owner, signal.SIGSTOP)
    alice.canny("rollback", held, "-t", storage.back, "--force")
    signal_all(owner, signal.SIGCONT)
    owner.wait(75)
    assert (storage.back / "f").read_bytes().count(b"N") <= 1  # the call that was under way


def test_a_commit_that_recovers_a_removal_below_it_does_not_wait_for_itself(alice, slowfs):
    storage = slowfs(rtt_us=20000)
    alice.sh("mkdir -p sub/tree/sealed; touch sub/tree/sealed/f; chmod 555 sub/tree/sealed", cwd=storage.back)
    held = hold(alice, storage.back, "echo new >sub/added")
    removal = alice.start("canny", "rm", "-r", storage.mnt / "sub/tree")
    stop_at("attaching", removal, storage.back / "sub")
    kill_all(removal)
    alice.canny("commit", held)
    assert names(storage.back / "sub") == ["added", "tree", "tree/sealed", "tree/sealed/f"]


def test_a_manifest_in_a_wide_directory_is_used_only_if_others_cannot_have_written_it(alice, target):
    held = hold(alice, target, "echo result >f")
    directory = target / f".canny-{held}"
    directory.chmod(0o770)
    (directory / "ready").chmod(0o660)
    assert "chmod -R go-w" in alice.canny("commit", held, status=65).stderr
    (directory / "ready").chmod(0o640)
    alice.canny("commit", held)
    assert names(target) == ["f"]
