"""A target whose calls fail or hang: canny ends, and the output can still be committed."""
import re
import signal
import time
from pathlib import Path

import pytest

from support import names, wait_until
from support.transactions import erase, hold, listed, start_paused, visible, wait_until_shipped

BEFORE = "mkdir d e; echo shipped-early >d/early"
AFTER = "for n in 1 2 3; do echo $n >d/$n; echo $n >e/$n; done; echo job ended"


@pytest.fixture
def storage(slowfs):
    mounted = slowfs(rtt_us=0)
    yield mounted
    mounted.resume()


def start_job(user, storage, *flags, **options):
    """Part of its output is on the target, and the rest is to be written."""
    job = start_paused(user, storage.mnt, BEFORE, AFTER, *flags, **options)
    wait_until_shipped(storage.back, "shipped-early")
    return job


@pytest.fixture
def assert_committable(alice, storage, workdir, new_processes, assert_clean):
    def check(job):
        assert f"canny commit {job.id}" in job.stderr
        storage.resume()
        wait_until(lambda: not new_processes(), what="the helper to end")
        assert visible(storage.back) == []
        assert [row["state"] for row in listed(alice, storage.mnt)] == ["stalled"]
        alice.canny("recover", storage.mnt)
        alice.canny("commit", job.id)
        alice.sh(f"mkdir whole; cd whole; {BEFORE}; {AFTER}")
        alice.run("diff", "-r", storage.back, workdir / "whole")
        assert_clean(storage.back)
    return check


@pytest.mark.parametrize("outage", ["fail", "hang"])
@pytest.mark.parametrize("flags", [[], ["--hold"]], ids=["commit", "hold"])
def test_a_job_gives_up_after_the_given_time(alice, storage, outage, flags, assert_committable):
    job = start_job(alice, storage, "--give-up-after=1s", *flags)
    getattr(storage, outage)()
    assert_committable(job.proceed().wait(74, timeout=30))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_rest_though_the_target_hangs(alice, storage, workdir, scratch, number, new_processes,
                                                         assert_committable):
    job = start_job(alice, storage, "--rescue", workdir / "rescue")
    storage.hang()
    job.proceed().wait_for("job ended")
    # While the job's process exists, the signal would be the job's.
    wait_until(lambda: not any(line.startswith("bash") for line in new_processes().values()))
    time.sleep(0.5)
    job.send_signal(number)
    job.wait(74, timeout=30)
    helper = re.search(r"the kernel holds canny's helper, process (\d+)", job.stderr)[1]
    assert Path(f"/proc/{helper}/comm").read_text() == "canny-helper\n"
    erase(scratch)
    assert_committable(job)


def start_blocked_job(user, storage, before, after):
    """The target hangs, and the job waits in a read of an old file."""
    user.sh("echo old >input", cwd=storage.back)
    job = start_paused(user, storage.mnt, before, f"echo reading; cat input; {after}")
    storage.hang()
    return job.proceed().wait_for("reading")


def test_a_job_that_is_given_up_on_keeps_what_it_wrote_to_open_files(alice, storage, new_processes):
    writer = 'import os, time; os.write(os.open("open", os.O_CREAT | os.O_WRONLY), bytes(100000)); print(flush=True)'
    job = start_blocked_job(alice, storage, f"read -r < <(trap '' TERM; python3 -c '{writer}; time.sleep(99)')", "")
    time.sleep(0.5)
    job.send_signal(signal.SIGTERM)
    assert "the job was killed before it had finished;" in job.wait(74, timeout=30).stderr
    storage.resume()
    wait_until(lambda: not new_processes(), what="the helper to end")
    alice.canny("commit", job.id)
    assert (storage.back / "open").stat().st_size == 100000


def test_a_job_that_survives_a_hang_up_outlasts_a_hang(alice, storage):
    job = start_blocked_job(alice, storage, "trap : HUP", "echo done >result")
    job.send_signal(signal.SIGHUP)
    time.sleep(6)
    storage.resume()
    job.wait()
    assert (storage.back / "result").exists()


def test_a_job_does_not_wait_for_ever_to_start(alice, storage):
    storage.hang()
    done = alice.canny("run", "--give-up-after=1s", "-t", storage.mnt / "out", "--", "true", status=74)
    assert "has not answered" in done.stderr


def test_recovery_needs_force_where_the_rescue_directory_is_out_of_sight(alice, storage, workdir, scratch,
                                                                         new_processes, assert_committable):
    job = start_job(alice, storage, "--give-up-after=1s", "--rescue", workdir / "rescue")
    storage.fail()
    job.proceed().wait(74)
    storage.resume()
    erase(scratch)
    (workdir / "rescue").rename(workdir / "on-another-node")
    before = names(storage.back)
    assert "--force" in alice.canny("recover", storage.mnt, status=75).stdout
    assert names(storage.back) == before
    (workdir / "on-another-node").rename(workdir / "rescue")
    assert_committable(job)


def test_a_job_outlasts_a_hang_that_is_longer_than_the_limit(alice, storage, assert_clean):
    """The limit counts only once the job is over."""
    job = start_paused(alice, storage.mnt, BEFORE, AFTER, "--give-up-after=1s")
    storage.hang()
    time.sleep(2.5)
    storage.resume()
    job.proceed().wait()
    assert_clean(storage.back)


def test_a_slow_target_that_makes_progress_is_waited_for(alice, slowfs):
    slow = slowfs(rtt_us=0, mbps=4)
    alice.job(slow.mnt, "head -c 16M /dev/urandom >big", "--give-up-after=2s")
    assert (slow.back / "big").stat().st_size == 16 << 20


@pytest.mark.parametrize("outage", ["fail", "hang"])
@pytest.mark.parametrize("command", ["cp source {mnt}", "extract source.tar -C {mnt}", "rm -r {mnt}/old",
                                     "commit {id}", "rollback {id}", "recover {mnt}"])
def test_every_command_that_writes_ends(alice, storage, outage, command):
    alice.sh(f"mkdir source {storage.mnt}/old; touch source/f; tar -cf source.tar source")
    held = hold(alice, storage.mnt, "echo new >f")
    before = names(storage.back)
    getattr(storage, outage)()
    alice.canny(*command.format(mnt=storage.mnt, id=held).split(), env={"CANNY_GIVE_UP_AFTER": "1s"}, status=74,
                timeout=30)
    assert names(storage.back) == before
