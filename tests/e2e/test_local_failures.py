"""--capture=local when the target hangs or is full, when scratch fills, and when canny is killed."""
import random
import re
import shutil
import signal
import subprocess
import time

import pytest

from support import MIB, assert_same_tree, names, wait_until
from support.transactions import erase, kill_all, listed, start_paused, start_waiting, visible, wait_until_shipped

LOCAL = "--capture=local"


@pytest.mark.parametrize("outage", ["fail", "hang"])
def test_output_is_saved_when_the_target_is_out_from_the_start(alice, slowfs, outage, new_processes, assert_clean):
    storage = slowfs(rtt_us=0)
    job = start_paused(alice, storage.mnt, "true", "mkdir d; seq 50000 >d/f; echo 2 >g; setfattr -n user.a -v 1 g",
                       LOCAL, "--give-up-after=5s")
    getattr(storage, outage)()
    try:
        assert f"canny commit {job.id}" in job.proceed().wait(74, timeout=60).stderr
    finally:
        storage.resume()
    wait_until(lambda: not new_processes(), what="the helper to end")
    alice.canny("sweep")
    assert visible(storage.back) == []
    alice.canny("commit", job.id)
    alice.sh("seq 50000 | cmp - d/f; echo 2 | cmp - g", cwd=storage.back)
    assert_clean(storage.back)


def test_a_failed_job_is_not_kept_if_the_target_hangs_while_its_log_is_finished(alice, slowfs, scratch, new_processes):
    storage = slowfs(rtt_us=0)
    script = "exec >&-; echo waiting >&2; read -r _; echo partial >f; echo why >>log; exit 1"
    job = alice.start("sh", "-c", f"exec canny run {LOCAL} --give-up-after=5s -- sh -c '{script}' >log",
                      cwd=storage.mnt, stdin=subprocess.PIPE).wait_for("waiting")
    storage.hang()
    try:
        job.popen.stdin.write(b"\n")
        job.wait_for("the job failed with status 1")
    finally:
        storage.resume()
    assert "files stay in" not in job.wait(None).stderr
    wait_until(lambda: not new_processes(), what="the helper to end")
    assert not list(scratch.glob("*/kept"))


def test_files_that_can_neither_ship_nor_be_saved_stay_in_scratch(alice, slowfs, small_disk):
    storage, disk = slowfs(rtt_us=0, quota_mb=1), small_disk("tmpfs", 8 * MIB)
    done = alice.job(storage.mnt, "seq 900000 >f", LOCAL, "--scratch", disk, "--give-up-after=5s", status=74)
    kept = re.search(r"the job's files stay in (\S+)", done.stderr)[1]
    for told in done.stderr, alice.canny("status", storage.mnt).stdout, alice.canny("recover", storage.mnt).stdout:
        assert f"copy the job's files from {kept} on " in told
    assert "could not reach their target" in alice.canny("sweep", disk, status=None).stdout
    assert visible(storage.back) == []
    alice.sh(f"seq 900000 | cmp - {kept}/f")


def test_files_that_are_kept_but_cannot_be_renamed_survive_a_sweep(alice, target, scratch):
    """A file of that name refuses the rename, as a full disk may."""
    alice.sh(f"""canny run {LOCAL} -- sh -ec 'mkdir log; echo mine >log/f; touch {scratch}/canny-$CANNY_TXN/kept' >log
                 rm {scratch}/*/kept""", cwd=target)
    assert "could not reach their target" in alice.canny("sweep", status=None).stdout
    assert (next(scratch.iterdir()) / "out/log/f").read_text() == "mine\n"


@pytest.mark.parametrize("outlasts_grace", [False, True])
def test_a_signal_during_the_last_survey_prevents_the_commit(alice, workdir, target, scratch, outlasts_grace):
    """The survey waits in `a`, and again in `a/b`, until the test has read its warnings about reserved names."""
    script = "echo 1 >f; mkdir -p a/b/c; touch {a,a/b}/.canny-a23456789012-{1..1500}"
    alice.sh("mkfifo errors")
    job = alice.start("sh", "-c", f"exec canny run {LOCAL} -- bash -ec '{script}' 2>{workdir}/errors", cwd=target)
    with open(workdir / "errors", "rb", buffering=0) as errors:
        assert b"leaving out a/." in errors.readline()
        job.send_signal(signal.SIGTERM)
        time.sleep(3)  # The signal must reach the helper process.
        assert any(b"leaving out a/b/." in line for line in errors)
        time.sleep(3.1 if outlasts_grace else 0)
        is_kept = b"files stay in" in errors.read()
    job.wait(74)
    assert visible(target) == [] and (is_kept or not outlasts_grace)
    if is_kept:
        assert (next(scratch.iterdir()) / "kept/f").read_text() == "1\n"
    else:
        alice.canny("commit", listed(alice, target)[0]["id"], "-t", target)
        assert (target / "f").read_text() == "1\n"


def test_a_full_scratch_fails_the_write_and_what_was_written_can_be_kept(alice, target, small_disk):
    disk = small_disk("tmpfs", 4 * MIB)
    done = alice.job(target, "head -c 5M /dev/zero >f", LOCAL, "--scratch", disk, "--on-failure=commit", status=1)
    assert "No space left" in done.stderr and (target / "f").stat().st_size == 4 * MIB and names(disk) == []


def test_a_job_that_outgrows_the_scratch_limit_is_ended(alice, target, assert_clean):
    done = alice.job(target, "seq 500000 >f; sleep 300", LOCAL, "--scratch-limit=1M", status=74)
    assert "canny: the job was ended because its files had outgrown" in done.stderr
    assert names(target) == []
    assert_clean(target)


def test_a_deleted_scratch_is_not_taken_for_an_empty_result(alice, target, scratch):
    job = start_waiting(alice, target, "echo shipped >f", LOCAL)
    wait_until_shipped(target, "shipped")
    shutil.rmtree(next(scratch.iterdir()))
    assert "something has deleted the job's directory" in job.proceed().wait(74).stderr
    assert visible(target) == []


@pytest.mark.parametrize("first", ["recover", "sweep"])
def test_recover_and_sweep_each_clean_scratch_after_a_kill(alice, target, scratch, workdir, first, new_processes,
                                                           assert_clean):
    alice.sh("mkdir outside; touch outside/stays")
    script = f"mkdir -p d/e; echo shipped >f; ln -s {workdir}/outside d/l; chmod 0 d/e d"
    job = start_waiting(alice, target, script, LOCAL)
    wait_until_shipped(target, "shipped")
    alice.canny("sweep")
    assert any(name.endswith("out/f") for name in names(scratch))
    kill_all(job)
    wait_until(lambda: not new_processes(), what="the job to end")
    alice.canny(first, cwd=target)
    assert names(scratch) == []
    alice.canny("recover", target)
    assert names(target) == [] and names(workdir / "outside") == ["stays"]
    assert_clean(target)


@pytest.mark.seeds(1)
def test_a_kill_at_any_moment_leaves_nothing_or_everything(alice, slowfs, scratch, workdir, seed, new_processes):
    script = "for n in {1..6}; do mkdir d$n; seq 20000 >d$n/f; echo $n >f$n; done"
    storage, rng = slowfs(rtt_us=2000), random.Random(seed)
    alice.sh(script, cwd=alice.mkdir(workdir / "direct"))
    job = start_waiting(alice, alice.mkdir(storage.mnt / "whole"), script, LOCAL)
    began = time.monotonic()
    job.proceed().wait()
    ending = time.monotonic() - began
    for name in "abcdef":
        target = alice.mkdir(storage.mnt / name)
        job = start_waiting(alice, target, script, LOCAL).proceed()
        time.sleep(rng.uniform(0, ending))
        kill_all(job)
        wait_until(lambda: not new_processes(), what="the job to end")
        erase(scratch)
        alice.canny("recover", target)
        held = listed(alice, target)
        for row in held:
            assert row["state"] == "held" and visible(storage.back / name) == []
            alice.canny("commit", row["id"], "-t", target)
        if job.status == 0 or held or names(storage.back / name):
            assert_same_tree(storage.back / name, workdir / "direct")


def test_the_open_file_of_an_interrupted_job_is_held_whole(alice, target, assert_clean):
    job = start_waiting(alice, target, "exec 3>f; seq 50000 >&3", LOCAL, "--on-interrupt=hold")
    job.send_signal(signal.SIGTERM)
    job.wait(128 + signal.SIGTERM)
    assert visible(target) == []
    alice.canny("commit", listed(alice, target)[0]["id"], "-t", target)
    alice.sh("seq 50000 | cmp - f", cwd=target)
    assert_clean(target)
