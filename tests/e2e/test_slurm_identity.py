"""A job that another job submits inherits that job's variables. canny must not take them for its own."""
import shlex

import pytest

from support import names, wait_until
from support.terminal import Terminal
from support.transactions import listed

# In a pid namespace of its own, canny can learn only from Slurm whether the owner of a transaction lives.
RECOVER_ELSEWHERE = ["unshare", "--map-current-user", "--pid", "--fork", "--mount-proc", "canny", "recover"]


@pytest.fixture
def child(login, workdir):
    """Returns a shell command that submits a held job. `release(name)` starts it, once its parent has ended."""
    class Children:
        def __call__(self, name, flags, script):
            (workdir / f"{name}.sh").write_text(f"#!/bin/bash -eu\n{script}\n")
            return (f"sbatch --parsable --hold -o {login.logs}/%j.log --open-mode=append {flags} "
                    f"{workdir}/{name}.sh >{workdir}/{name}.id\n")

        def release(self, name):
            job = (workdir / f"{name}.id").read_text().strip()
            login.run("scontrol", "release", job)
            return job
    return Children()


def test_a_job_from_an_arrays_task_is_no_task_of_that_array(login, child, target):
    parent = login.sbatch("--array=7", script=(
        child("plugin", "--canny-txn=plugin-%A-%a-%x --canny-json", 'touch "$CANNY_OUT/$SLURM_ARRAY_TASK_ID"')
        + child("plain", "", "canny run --json -t plain -- touch plain/result")
        + child("step", "-n2 -N1", "srun --canny-txn=step-%A --canny-json sh -c 'touch $CANNY_OUT/$SLURM_PROCID'")
        + child("tool", "", "canny cp --json /etc/passwd copy")))
    assert login.ending(f"{parent}_7") == "COMPLETED"
    jobs = {name: child.release(name) for name in ("plugin", "plain", "step", "tool")}
    for job in jobs.values():
        assert login.ending(job) == "COMPLETED", login.log(job)
        assert f'"slurm_job":"{job}"' in login.log(job)
    assert [name for name in names(target) if "/" in name] == [
        "plain/result", f"plugin-{jobs['plugin']}-4294967294-plugin.sh/7",
        f"step-{jobs['step']}/0", f"step-{jobs['step']}/1"]
    again = login.canny("resubmit", "--force", jobs["plain"]).stdout.split()[-1]
    assert "ArrayTaskId" not in login.record(again)


def test_the_last_task_of_an_array_is_not_judged_by_the_others(login, target):
    """It has the array's own id, for which the controller lists all tasks."""
    job = login.sbatch("--array=1-3%1", script="""
        canny run --json -- touch $SLURM_ARRAY_TASK_ID; srun --canny-txn=%A_%a true""")
    wait_until(lambda: not login.queue(), 60)
    assert set(names(target)) == {"1", "2", "3", f"{job}_1", f"{job}_2", f"{job}_3"}
    assert f'"slurm_job":"{job}_3"' in (login.logs / f"{job}.log").read_text()


def test_a_job_from_a_requeued_job_is_in_its_first_attempt(login, child, target, workdir):
    waits = "touch result ../ready-$SLURM_JOB_ID; until [ -e ../go ]; do sleep 0.05; done"
    children = (child("plugin", "--canny-txn", waits) + child("plain", "", f"canny run -- bash -c {shlex.quote(waits)}")
                + child("retried", "--canny-txn --canny-retries=1", "exit 3"))
    parent = login.sbatch("--canny-txn", "--canny-retries=1", script=f'[ "${{SLURM_RESTART_COUNT:-}}" = 1 ]\n{children}'
                          "env -u SLURM_RESTART_COUNT srun --canny-txn=../step touch ../step/result")
    wait_until(lambda: (workdir / "retried.id").exists())
    assert login.ending(parent) == "COMPLETED" and names(workdir / "step") == ["result"], login.log(parent)
    jobs = [login.await_ready(child.release(name)) for name in ("plugin", "plain")]
    login.run(*RECOVER_ELSEWHERE, target, status=None)
    assert len(listed(login.user, target)) == 2
    retried = child.release("retried")
    wait_until(lambda: login.record(retried)["Restarts"] == "1")
    assert login.record(parent)["Restarts"] == "1" and "attempt 1 of 2" in login.log(retried)
    login.run("scancel", jobs[1])
    (workdir / "go").touch()
    assert login.ending(jobs[0]) == "COMPLETED"


def test_a_job_from_an_interactive_step_is_a_batch_job(login, child, target, workdir):
    (workdir / "submit").write_text(
        child("nodes", "-N2 -n2 --canny-txn=nodes", "srun -N2 -n2 sh -c 'touch nodes/$SLURMD_NODENAME'")
        + child("retried", "--canny-txn --canny-retries=1", "exit 3")
        + child("plain", "", "canny run -- false"))
    with Terminal(login.user, "srun", "--pty", "bash", workdir / "submit") as terminal:
        terminal.process.wait()
    nodes, retried, plain = map(child.release, ["nodes", "retried", "plain"])
    assert login.ending(nodes) == "COMPLETED" and names(target / "nodes") == ["n1", "n2"]
    wait_until(lambda: login.record(retried)["Restarts"] == "1")
    assert login.ending(plain) == "FAILED"
    assert f"script     {workdir}/plain.sh" in login.canny("show", plain).stdout


def test_a_job_from_a_heterogeneous_job_may_be_a_transaction(login, target):
    job = login.sbatch("--canny-txn", script="touch result", env={"SLURM_HET_SIZE": 2})
    assert login.ending(job) == "COMPLETED" and names(target) == ["result"]


@pytest.mark.parametrize("command, queries", [
    ("sbatch -o /dev/null --canny-txn=%a --array=1 -N2 --wrap 'srun -n4 true'", 2),
    ("sbatch -o /dev/null --array=1 --wrap 'canny run -- true'", 2),
    ("srun --canny-txn=%a -N2 -n4 true", 1),
    ("salloc -N2 -n4 srun --canny-txn=%a true", 2)], ids=["script", "no-plugin", "srun", "step"])
def test_the_load_on_the_controller_is_as_the_manual_says(login, workdir, command, queries):
    (workdir / "scontrol").write_text(f'#!/bin/sh\necho "$@" >>{workdir}/calls\nexec /usr/bin/scontrol "$@"\n')
    (workdir / "scontrol").chmod(0o755)
    login.sh(command, env={"PATH": f"{workdir}:{login.user.env['PATH']}"})
    wait_until(lambda: not login.queue())
    assert (workdir / "calls").read_text().count("show ") == queries
