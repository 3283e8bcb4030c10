"""After SIGTERM, every process of a job has the whole grace period, even if the shell above it dies at once."""
import os
import signal

import pytest

from support import names, wait_until
from support.transactions import descendants, listed, visible

# On SIGTERM it works for argv[1] seconds, prints a line, and saves how many signals it got.
SIMULATION = """#!/usr/bin/env python3
import os, signal, sys, time
rank, signals = os.environ.get("SLURM_PROCID", "0"), []
signal.signal(signal.SIGTERM, lambda *_: signals.append(1))
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
open(f"../up-{rank}", "w").close()
while not signals:
    time.sleep(0.02)
time.sleep(float(sys.argv[1]))
print("saving", flush=True)
with open(f"state{rank}.cpt", "w") as state:
    state.write(str(len(signals)))
"""
# A stray process of a failed job is killed after 3 s.
LONGER_THAN_FOR_A_STRAY = 3.5


@pytest.fixture(autouse=True)
def simulation(workdir):
    (workdir / "simulate").write_text(SIMULATION)
    (workdir / "simulate").chmod(0o755)


def await_ranks(workdir, count=1):
    wait_until(lambda: len(list(workdir.glob("up-*"))) == count, what="the simulation to start")


@pytest.mark.parametrize("recipients, seconds", [("canny", LONGER_THAN_FOR_A_STRAY), ("group", 0.5), ("all", 0.5)])
def test_a_program_below_a_shell_gets_sigterm_once_and_may_checkpoint(alice, target, workdir, recipients, seconds):
    job = alice.start_job(target, f"../simulate {seconds}; touch never", "--checkpoint-on=*.cpt")
    await_ranks(workdir)
    for pid in {"canny": [job.pid], "group": [-job.pid], "all": descendants(job.pid)[::-1]}[recipients]:
        os.kill(pid, signal.SIGTERM)
    assert "killing" not in job.wait(status=143).stderr
    assert visible(target) == ["state0.cpt"] and (target / "state0.cpt").read_text() == "1"
    assert [row["reason"] for row in listed(alice, target)] == ["terminated by SIGTERM"]


def test_a_filter_outlives_the_program_that_writes_to_it(alice, target, workdir):
    job = alice.start_job(target, "../simulate 0.3 | tee log; touch never", "--on-interrupt=commit")
    await_ranks(workdir)
    job.send_signal(signal.SIGTERM)
    job.wait(status=143)
    assert names(target) == ["log", "state0.cpt"] and (target / "log").read_text() == "saving\n"


@pytest.mark.parametrize("flags, ranks", [([], 1), (["-N2", "-n3", "--canny-capture=per-node"], 3)])
def test_a_step_saves_its_state_after_a_requeue(login, target, workdir, flags, ranks):
    job = login.sbatch("--canny-txn", *flags, script=f"srun sh -c '../simulate {LONGER_THAN_FOR_A_STRAY}; :'; :")
    await_ranks(workdir, ranks)
    login.run("scontrol", "requeuehold", job)
    [held] = wait_until(lambda: [row for row in listed(login.user, target) if row["state"] == "held"])
    assert held["reason"] == "the job was requeued"
    wait_until(lambda: login.record(job)["JobState"] == "PENDING")
    login.canny("commit", job)
    assert names(target) == [f"state{rank}.cpt" for rank in range(ranks)]


def test_a_warning_that_ends_the_script_reaches_its_steps(login, target, workdir):
    """srun itself must not get the signal, because it would kill the step."""
    job = login.sbatch("--canny-txn", "--canny-checkpoint-on=*.cpt", script="srun ../simulate 0.5; touch never")
    await_ranks(workdir)
    login.run("scancel", "--batch", "--signal=TERM", job)
    assert login.ending(job) == "FAILED"
    assert visible(target) == ["state0.cpt"] and (target / "state0.cpt").read_text() == "1", login.log(job)
