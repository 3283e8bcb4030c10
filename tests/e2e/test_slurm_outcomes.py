"""A Slurm job's state tells the truth about its output, however the job ends."""
import os
import shlex
import signal

import pytest

from support import names, wait_until
from support.cluster import TRAPS_TERM
from support.transactions import listed

SLOW_TO_END = TRAPS_TERM.replace("exit 0", "sleep 1; exit 0")


def published(directory):
    return [name for name in os.listdir(directory) if not name.startswith(".canny-")]


def test_a_dependent_job_finds_all_the_output(login, slowfs, alice, assert_clean):
    storage = slowfs(rtt_us=5000)
    out = alice.mkdir(storage.mnt / "out")
    first = login.sbatch(f"--canny-txn={out}", script=f"mkdir {out}/d; cd {out}/d; seq 200 | split -l1")
    second = login.sbatch(f"--dependency=afterok:{first}", script=f"cat {storage.back}/out/d/* | wc -l")
    assert login.ending(second) == "COMPLETED"
    assert login.log(second) == "200\n"
    assert_clean(storage.back)


def test_a_failed_commit_fails_the_job_and_blocks_its_dependents(login, target, workdir, assert_clean):
    first = login.sbatch("--canny-txn", script="""
        echo mine >result; touch ../ready-$SLURM_JOB_ID; until [ -e ../go ]; do sleep 0.02; done""")
    second = login.sbatch(f"--dependency=afterok:{first}", "--kill-on-invalid-dep=yes", script="touch dependent")
    login.await_ready(first)
    login.sh("echo theirs >result; touch ../go")
    assert (login.ending(first), login.record(first)["ExitCode"]) == ("FAILED", "75:0")
    assert login.ending(second) == "CANCELLED"
    login.canny("commit", first, "--on-conflict=mine")
    assert names(target) == ["result"] and (target / "result").read_text() == "mine\n"
    assert_clean(target)


@pytest.mark.parametrize("flags, left", [([], []), (["--canny-on-failure=commit"], ["result"])])
def test_scancel_is_a_failure_even_if_the_script_exits_0(login, target, flags, left, assert_clean):
    job = login.await_ready(login.sbatch("--canny-txn", "--canny-retries=1", *flags, script=TRAPS_TERM))
    login.run("scancel", job)
    assert login.ending(job) == "CANCELLED"
    assert "the job was cancelled" in login.log(job)
    assert names(target) == left
    assert_clean(target)


def test_an_srun_that_is_cancelled_has_time_to_end_its_transaction(login, target, workdir, assert_clean):
    srun = login.user.start("srun", "-N1", "-n2", "--canny-txn", "--canny-on-failure=commit", "bash", "-c", SLOW_TO_END)
    wait_until(lambda: list(workdir.glob("ready-*")))
    login.run("scancel", *login.queue())
    assert srun.wait(None).status != 0
    assert_clean(target)
    assert names(target) == ["result"]


def test_a_warning_that_the_job_heeds_is_no_interruption(login, target):
    job = login.await_ready(login.sbatch("--canny-txn", script=TRAPS_TERM.replace("exit 0", "kill %1 || :; exit 0")))
    login.run("scancel", "--batch", "--signal=TERM", job)
    assert login.ending(job) == "COMPLETED"
    assert names(target) == ["result"]


@pytest.mark.parametrize("scope", ["--batch", "--full"])
def test_a_signal_from_slurm_arrives_once(login, scope):
    job = login.await_ready(login.sbatch("--canny-txn", script="""exec python3 -c '
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
open("../ready-" + os.environ["SLURM_JOB_ID"], "w")
signal.sigwait([signal.SIGUSR1])
exit(signal.sigtimedwait([signal.SIGUSR1], 0.3) is not None)'"""))
    login.run("scancel", scope, "--signal=USR1", job)
    assert login.ending(job) == "COMPLETED"


def test_a_crash_is_reported_as_its_signal(login, target):
    job = login.sbatch("--canny-txn", script="touch result; kill -SEGV $$")
    assert (login.ending(job), login.record(job)["ExitCode"]) == ("FAILED", "0:11")
    assert names(target) == []


def test_preemption_holds_the_output(login, target, assert_clean):
    job = login.await_ready(login.sbatch("--canny-txn", "-w", "n1", "--exclusive", script=TRAPS_TERM))
    login.run("srun", "-p", "urgent", "-w", "n1", "true")
    assert login.ending(job) == "PREEMPTED"
    assert "preempted" in login.log(job) and published(target) == []
    assert job in login.canny("status").stdout
    assert "result" in login.canny("show", job).stdout
    login.canny("rollback", job)
    assert_clean(target)


def test_a_requeue_holds_the_output(login, target):
    job = login.await_ready(login.sbatch("--canny-txn", script=TRAPS_TERM))
    login.run("scontrol", "requeuehold", job)
    wait_until(lambda: login.record(job)["JobState"] == "PENDING")
    assert "requeued" in login.log(job) and published(target) == []
    login.canny("commit", job)
    assert names(target) == ["result"]


def test_a_time_limit_never_passes_for_success(login, alice, workdir, assert_clean):
    """All in one test, because Slurm looks at time limits only twice a minute."""
    shorten = "scontrol update JobId=$SLURM_JOB_ID EndTime=now+{}\n".format
    by_hand = f"canny run -- bash -c {shlex.quote(TRAPS_TERM)}"
    ways = {
        "held": (["--canny-txn"], shorten(2) + TRAPS_TERM),
        "step": (["--canny-txn"], shorten(2) + f"srun bash -c {shlex.quote(TRAPS_TERM)}"),
        "committed": (["--canny-txn", "--canny-on-interrupt=commit"], shorten(2) + TRAPS_TERM),
        "dropped": (["--canny-txn", "--canny-on-interrupt=rollback"], shorten(2) + TRAPS_TERM),
        "by-hand": ([], shorten(13) + f"{by_hand} || true; sleep 300"),
        "exit-trap": ([], shorten(24) + f"trap : EXIT; {by_hand} || true; sleep 300"),
        "term-trap": ([], shorten(5) + f"trap : TERM; {by_hand}"),
        "by-exec": ([], shorten(2) + f"exec {by_hand}"),
    }
    jobs = {name: login.sbatch("-t5", *flags, script=script, cwd=alice.mkdir(workdir / name))
            for name, (flags, script) in ways.items()}
    srun = login.srun("-t5", "--canny-txn", script=f"echo $SLURM_JOB_ID; {shorten(2)}{SLOW_TO_END}", status=None,
                      cwd=alice.mkdir(workdir / "srun"))
    assert srun.status != 0
    jobs["srun"] = srun.stdout.strip()
    for name, job in jobs.items():
        assert login.ending(job, timeout=90) == "TIMEOUT", name
        assert "canny: time limit reached" in (srun.stderr if name == "srun" else login.log(job)), name
        assert published(workdir / name) == (["result"] if name == "committed" else []), name
        if name not in ("committed", "dropped"):
            login.canny("commit", job)
            assert (workdir / name / "result").read_text() == "partial\n"
    assert_clean(workdir)


@pytest.mark.parametrize("status, state, left", [(0, "COMPLETED", ["result"]), (1, "FAILED", [])])
def test_canny_run_in_a_script_needs_no_plugin(login, plugstack, target, status, state, left, assert_clean):
    plugstack(None)
    assert "canny" not in login.run("sbatch", "--help").stdout
    job = login.sbatch(script=f"canny run -- sh -c 'touch result; exit {status}'")
    assert login.ending(job) == state
    assert names(target) == left
    assert_clean(target)


def test_canny_run_around_srun_is_refused(login):
    assert "srun --canny-txn" in login.canny("run", "--", "srun", "true", status=64).stderr


def test_a_killed_supervisor_leaves_only_what_recovery_removes(login, target, new_processes, assert_clean):
    job = login.await_ready(login.sbatch("--canny-txn", script=f"setsid sleep 300 & {TRAPS_TERM}"))
    [supervisor] = [pid for pid in new_processes() if open(f"/proc/{pid}/comm").read() == "canny\n"]
    os.kill(supervisor, signal.SIGKILL)
    assert login.ending(job) == "FAILED"
    wait_until(lambda: not new_processes())
    assert published(target) == [] and len(listed(login.user, target)) == 1
    login.canny("recover", target)
    assert_clean(target)


def test_slurm_vouches_for_an_owner_that_this_node_cannot_see(login, target):
    job = login.await_ready(login.sbatch("--canny-txn", script=TRAPS_TERM))
    # In a pid namespace of its own, canny is as blind to the owner as on another node.
    elsewhere = ["unshare", "--map-current-user", "--pid", "--fork", "--mount-proc", "canny", "recover", target]
    login.run(*elsewhere, status=None)
    assert len(listed(login.user, target)) == 1
    login.run("scancel", "--full", "--signal=KILL", job)
    login.ending(job)
    login.run(*elsewhere)
    assert names(target) == []
