"""Under Slurm, a job continues its own earlier runs, and waits for the job that submitted it."""
import time

import pytest

from support import PROJECT, names, require, wait_until
from support.gromacs import prepare_water, steps_of_frames
from support.transactions import listed, visible

TRAINER = """name=epochs${SLURM_ARRAY_TASK_ID:-}; touch $name; echo "from $(wc -l <$name)"; echo done >>$name
             [ ! -e ../finish ] || exit 0
             touch ../ready-$SLURM_JOB_ID; exec sleep 300"""


def interrupt(login, job):
    """Leaves the job pending, with its output held."""
    login.await_ready(login.record(job)["JobId"])
    login.sh(f"rm ../ready-{login.record(job)['JobId']}; scontrol requeuehold {job}")
    wait_until(lambda: login.record(job)["JobState"] == "PENDING")


def release(login, job):
    # A node refuses to start a job in the very second in which it has revoked the last attempt's credential.
    time.sleep(2)
    login.sh(f"scontrol update JobId={job} StartTime=now; scontrol release {job}")


def test_a_requeued_job_goes_on(login, target, assert_clean):
    job = login.sbatch("--canny-txn", "--canny-continue", "--open-mode=append", script=TRAINER)
    interrupt(login, job)
    login.sh(f"touch ../finish; scontrol update JobId={job} JobName=renamed")
    release(login, job)
    assert login.ending(job) == "COMPLETED", login.log(job)
    assert "from 1" in login.log(job) and (target / "epochs").read_text() == "done\n" * 2
    assert_clean(target)


def test_a_requeued_job_has_not_failed(login, target):
    job = login.sbatch("--canny-txn", script=TRAINER)
    interrupt(login, job)
    assert "still pending" in login.canny("resubmit", "--failed", job).stderr
    assert login.queue() == [job] and len(listed(login.user, target)) == 1
    login.sh(f"scancel {job}; touch ../finish")
    login.ending(job)
    assert login.ending(login.canny("resubmit", "--failed", job).stdout.strip()) == "COMPLETED"


def test_a_new_job_needs_the_same_name_and_array_index(login, target, assert_clean):
    def run(*flags, name="train"):
        job = login.sbatch("--canny-txn", "-J", name, "--wait", *flags, script=TRAINER, status=None)
        return login.log(job)
    first = login.sbatch("--canny-txn", "-J", "train", "--array=1", script=TRAINER)
    interrupt(login, first)
    login.sh(f"scancel {first}; touch ../finish")
    run("--canny-continue", "--array=2")
    run("--canny-continue")
    assert "from 0" in run("--canny-continue", "--array=1", "--canny-temp=epochs1", name="other")
    assert "--canny-continue" in run("--array=1", "--canny-temp=epochs1")
    assert visible(target) == ["epochs", "epochs2"] and len(listed(login.user, target)) == 1
    assert "from 1" in run("--canny-continue", "--array=1")
    assert_clean(target)


def test_it_waits_for_an_earlier_run_that_is_still_saving(login, target, assert_clean):
    first = login.sbatch("--canny-txn", "-J", "train", "-w", "n1", script="""
        trap 'touch ../saving; until [ -e ../go ]; do sleep 0.05; done; echo saved >state; exit' TERM
        touch ../ready-$SLURM_JOB_ID; while :; do sleep 0.05 || :; done""")
    second = login.sbatch("--canny-txn", "--canny-continue", "-J", "train", "-w", "n2", "--hold",
                          script="cp state seen")
    login.run("scontrol", "requeuehold", login.await_ready(first))
    wait_until((target.parent / "saving").exists)
    login.run("scontrol", "release", second)
    await_waiting(login, second)
    login.sh("touch ../go")
    assert login.ending(second) == "COMPLETED" and (target / "seen").read_text() == "saved\n"
    assert_clean(target)


def test_sbatch_refuses_it_beside_hold(login):
    done = login.run("sbatch", "--canny-txn", "--canny-continue", "--canny-hold", "--wrap=true", status=64)
    assert "--continue" in done.stderr


def start_family(login, workdir, child, ending="", flags=("--canny-txn",), prefix=""):
    """Returns the ids of a job and of its child. The first ends when the file `go` appears."""
    (workdir / "parent.sh").write_text(f"""echo parent >result
        sbatch --parsable -o {login.logs}/%j.log {child} >../child.new; mv ../child.new ../child
        until [ -e ../go ]; do sleep 0.05; done; {ending}""")
    parent = login.sbatch(*flags, script=f"exec {prefix} bash -eu ../parent.sh")
    wait_until((workdir / "child").exists)
    return parent, (workdir / "child").read_text().strip()


def await_waiting(login, child):
    wait_until(lambda: (login.logs / f"{child}.log").exists() and "waiting up to" in login.log(child))


@pytest.mark.parametrize("ending, seen", [("canny checkpoint; echo more >>result", "parent\nmore\n"), ("exit 1", "")])
def test_a_child_waits_for_its_parent(login, workdir, target, ending, seen, assert_clean):
    parent, child = start_family(login, workdir, "--canny-txn --export=NONE --wrap 'cat result >seen; :'", ending)
    await_waiting(login, child)
    login.sh("touch ../go")
    assert login.ending(child) == "COMPLETED"
    assert (target / "seen").read_text() == seen
    assert_clean(target)


def test_a_child_waits_without_the_plugin_too(login, plugstack, workdir, target):
    plugstack(None)
    parent, child = start_family(login, workdir, "--wrap 'exec canny run -- cp result seen'", flags=(),
                                 prefix="canny run --")
    await_waiting(login, child)
    login.sh("touch ../go")
    assert login.ending(child) == "COMPLETED" and names(target) == ["result", "seen"]


def test_a_child_continues_the_parent_that_was_interrupted_meanwhile(login, workdir, target, assert_clean):
    parent, child = start_family(login, workdir, "-J chain --canny-txn --canny-continue --wrap 'cp result seen'",
                                 flags=("--canny-txn", "-J", "chain"))
    await_waiting(login, child)
    login.run("scontrol", "requeuehold", parent)
    assert login.ending(child) == "COMPLETED" and names(target) == ["result", "seen"]
    assert_clean(target)


def test_the_wait_is_bounded(login, workdir, target):
    parent, child = start_family(login, workdir, "--canny-txn --canny-wait-for-parent=1s --wrap 'touch seen'")
    assert login.ending(child) == "COMPLETED" and "has not ended" in login.log(child)
    assert visible(target) == ["seen"]


@pytest.mark.parametrize("submit", ["sbatch --wait -o ../log ../child.sh", "sbatch -QW -o ../log ../child.sh",
                                    "sbatch -o ../log ../waited.sh"])
def test_a_parent_that_waits_is_not_waited_for(login, workdir, target, submit, assert_clean):
    (workdir / "child.sh").write_text("#!/bin/sh\n#SBATCH --canny-txn\ntouch child\n")
    (workdir / "waited.sh").write_text("#!/bin/sh\n#SBATCH --canny-txn --wait\ntouch child\n")
    assert login.ending(login.sbatch("--canny-txn", script=f"touch parent; {submit}")) == "COMPLETED"
    assert "waiting" not in (workdir / "log").read_text() and names(target) == ["child", "parent"]
    assert_clean(target)


@pytest.mark.long
def test_gromacs_runs_through_three_time_limits(login, slowfs, alice, workdir, assert_clean):
    """Slurm looks at time limits only twice a minute. So that the run is long enough on any machine, the
    first three jobs have no last step, and the fourth gets one that lies a little ahead."""
    require("gmx")
    storage = slowfs(rtt_us=500)
    out = alice.mkdir(storage.mnt / "out")
    prepare_water(alice, out / "md.tpr", steps=100_000_000)
    script = workdir / "gromacs.sbatch"
    script.write_bytes((PROJECT / "examples/gromacs.sbatch").read_bytes())

    def submit():
        return login.run("sbatch", "--parsable", script, cwd=out).stdout.strip()

    def log(job):
        return (storage.back / f"out/slurm-{job}.out").read_text()

    jobs = [submit() for _ in range(3)]
    for job in jobs:
        wait_until(lambda: login.record(job)["JobState"] != "PENDING" and (out / f"slurm-{job}.out").exists())
        wait_until(lambda: "starting mdrun" in log(job) or login.record(job)["JobState"] != "RUNNING", 120)
        assert login.record(job)["JobState"] == "RUNNING", log(job)
        login.run("scontrol", "update", f"JobId={job}", "EndTime=now+2")
        assert login.ending(job, timeout=120) == "TIMEOUT"
        assert "canny: time limit reached" in log(job) and "Received the TERM signal" in log(job)
    saved = int(alice.sh("gmx dump -cp md.cpt | sed -n 's/^step = //p'", cwd=out).stdout)
    last = (saved // 100 + 10) * 100
    alice.run("gmx", "convert-tpr", "-s", out / "md.tpr", "-nsteps", str(last), "-o", "short.tpr")
    alice.run("mv", "short.tpr", out / "md.tpr")
    jobs.append(submit())
    assert login.ending(jobs[-1], timeout=120) == "COMPLETED"
    assert all("canny: continuing from" in log(job) and "continuing from step" in log(job) for job in jobs[1:])
    assert steps_of_frames(alice, storage.back / "out/md.xtc") == list(range(0, last + 1, 100))
    assert login.ending(submit()) == "COMPLETED"
    assert_clean(storage.back)
