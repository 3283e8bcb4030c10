"""With --continue, a job first publishes the output that its own interruption has left."""
import gzip
import os
import signal

import pytest

from support import names, wait_until
from support.transactions import erase, kill_all, listed, stop_at, visible

# Each run adds an epoch, and then ends as $END says.
TRAINER = """touch epochs; echo "from $(wc -l <epochs)"; echo done >>epochs; ${MORE:-:}
             case ${END:-} in wait) echo waiting; exec sleep 300;; fail) exit 1;; esac"""


def interrupt(user, target, *flags, script=TRAINER, status=143, **env):
    job = user.start_job(target, script, *flags, env={"END": "wait", **env}).wait_for("waiting")
    job.send_signal(signal.SIGTERM)
    return job.wait(status)


def states(user, target):
    return [row["state"] for row in listed(user, target)]


@pytest.mark.parametrize("flags", [[], ["--capture=side"], ["--capture=local"]])
def test_each_run_starts_where_the_last_was_interrupted(alice, target, flags, assert_clean):
    for run in range(3):
        assert f"from {run}" in interrupt(alice, target, "--continue", *flags).stdout
    [held] = listed(alice, target)
    done = alice.job(target, TRAINER, "--continue", "--json", *flags)
    assert f"continuing from {held['id']}" in done.stderr and (target / "epochs").read_text() == "done\n" * 4
    assert '"continued":"' + held["id"] in done.stdout
    assert_clean(target)


def test_a_failure_afterwards_returns_to_what_was_published(alice, target, assert_clean):
    interrupt(alice, target)
    done = alice.job(target, TRAINER, env={"CANNY_CONTINUE": "1", "END": "fail"}, status=1)
    assert "as at the last checkpoint" in done.stderr and "unchanged" not in done.stderr
    assert (target / "epochs").read_text() == "done\n"
    assert_clean(target)


def test_it_needs_no_records(alice, target):
    interrupt(alice, target)
    alice.sh("rm -r ~/.local/state/canny")
    assert alice.job(target, TRAINER, "--continue").stdout == "from 1\n"


def test_it_publishes_every_target(alice, target, assert_clean):
    other = alice.mkdir(target.parent / "other")
    interrupt(alice, target, "-t", other, MORE=f"touch {other}/f")
    assert alice.job(target, TRAINER, "--continue", "-t", other).stdout == "from 1\n"
    assert names(other) == ["f"]
    assert_clean(target, other)


def test_without_the_flag_the_job_names_it(alice, target):
    interrupt(alice, target)
    done = alice.job(target, TRAINER, "-q")
    assert done.stdout == "from 0\n" and "--continue" in done.stderr
    assert "--continue" not in alice.job(target, "true").stderr
    assert states(alice, target) == ["held"]


@pytest.mark.parametrize("earlier", ["failed", "held", "interrupted under --hold", "other command", "other user"])
def test_other_output_is_left_alone(alice, bob, target, earlier):
    target.chmod(0o777)
    {"failed": lambda: alice.job(target, TRAINER, "--on-failure=hold", env={"END": "fail"}, status=1),
     "held": lambda: alice.job(target, TRAINER, "--hold"),
     "interrupted under --hold": lambda: interrupt(alice, target, "--hold"),
     "other command": lambda: interrupt(alice, target, script=TRAINER + "\n:"),
     "other user": lambda: interrupt(bob, target)}[earlier]()
    done = alice.job(target, TRAINER, "--continue")
    assert done.stdout == "from 0\n" and "--continue" not in done.stderr
    assert len(listed(alice, target)) == 1


def test_if_several_could_be_meant_it_stops(alice, target):
    interrupt(alice, target)
    interrupt(alice, target)
    first, second = (row["id"] for row in listed(alice, target))
    done = alice.job(target, TRAINER, "--continue", status=75)
    assert done.stdout == "" and first in done.stderr and second in done.stderr
    assert visible(target) == [] and states(alice, target) == ["held", "held"]
    alice.canny("rollback", first)
    assert alice.job(target, TRAINER, "--continue").stdout == "from 1\n"


def test_it_never_overwrites_a_newer_result(alice, target):
    interrupt(alice, target)
    alice.sh("echo newer >epochs", cwd=target)
    done = alice.job(target, TRAINER, "--continue", "--on-conflict=mine", status=75)
    assert done.stdout == "" and "the job was not started" in done.stderr
    assert (target / "epochs").read_text() == "newer\n" and states(alice, target) == ["held"]


def test_hold_rules_it_out(alice, target):
    interrupt(alice, target)
    assert "--hold" in alice.job(target, TRAINER, "--continue", "--hold", status=64).stderr
    assert "from 0" in alice.job(target, TRAINER, "--hold", env={"CANNY_CONTINUE": "true"}).stdout
    assert visible(target) == []


def stall(user, storage):
    interrupt(user, storage.mnt, "--give-up-after=1s", MORE="dd if=/dev/urandom of=big bs=1M count=4", status=74)
    assert states(user, storage.mnt) == ["stalled"]
    storage.lift_quota()


def test_stalled_output_is_shipped_first(alice, slowfs, assert_clean):
    storage = slowfs(rtt_us=0, quota_mb=2)
    stall(alice, storage)
    assert alice.job(storage.mnt, TRAINER, "--continue").stdout == "from 1\n"
    assert (storage.back / "big").stat().st_size == 4 << 20
    assert_clean(storage.back)


def test_it_stops_if_stalled_output_is_out_of_reach(root, slowfs, scratch):
    storage = slowfs(rtt_us=0, quota_mb=2)
    stall(root, storage)
    erase(scratch)
    here = root.job(storage.mnt, TRAINER, "--continue", status=75)
    assert here.stdout == "" and "is not to be found" in here.stderr
    there = root.run("unshare", "--uts", "sh", "-c", 'hostname elsewhere; exec "$@"', "-", *here.popen.args, status=75)
    assert there.stdout == "" and "lies on another node" in there.stderr
    assert visible(storage.back) == []


@pytest.mark.parametrize("state", ["ready@", "attaching"])
def test_a_job_that_is_killed_while_it_publishes_can_continue_again(alice, slowfs, state, assert_clean):
    storage = slowfs(rtt_us=10000)
    interrupt(alice, storage.mnt, MORE="touch " + " ".join(map(str, range(30))))
    job = alice.start_job(storage.mnt, TRAINER, "--continue")
    stop_at(state, job, storage.back)
    kill_all(job)
    assert alice.job(storage.mnt, TRAINER, "--continue").stdout == "from 1\n"
    assert len(names(storage.back)) == 31
    assert_clean(storage.back)


def test_it_waits_for_an_earlier_run_that_is_still_shipping(alice, slowfs, assert_clean):
    storage = slowfs(rtt_us=10000)
    files = " ".join(map(str, range(150)))
    first = alice.start_job(storage.mnt, TRAINER, "--workers=1", env={"END": "wait", "MORE": f"touch {files}"})
    first.wait_for("waiting").send_signal(signal.SIGTERM)
    wait_until(lambda: alice.run("grep", "-rqs", "--include=*@*", "by SIGTERM", storage.back, status=None).status == 0)
    os.killpg(first.pid, signal.SIGSTOP)
    second = alice.start_job(storage.mnt, TRAINER, "--continue").wait_for("an earlier run of this job")
    os.killpg(first.pid, signal.SIGCONT)
    assert second.wait().stdout == "from 1\n"
    first.wait(143)
    assert_clean(storage.back)


def test_the_receipt_overrules_a_manifest_that_missed_the_last_note(alice, target):
    """canny may find that output is missing only after it has noted the interruption, when the target is full."""
    interrupt(alice, target)
    [record] = alice.home.glob(".local/state/canny/index/*.gz")
    text = gzip.decompress(record.read_bytes())
    record.write_bytes(gzip.compress(text.replace(b'"job_ending":"interrupted"', b'"job_ending":"other"')))
    assert alice.job(target, TRAINER, "--continue").stdout == "from 0\n"
