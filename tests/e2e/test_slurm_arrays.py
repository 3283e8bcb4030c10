"""An array's id stands for all its tasks in status, show, commit, rollback and resubmit."""
import json

from rig.slurm import Slurm
from support import PROJECT, wait_until
from support.cluster import Login
from support.transactions import hold, listed, visible

# A task fails if its file `bad-INDEX` lies beside the target.
TASK = "task=$SLURM_ARRAY_TASK_ID; echo $task >>rows; touch $task; [ ! -e ../bad-$task ]"


def states(login, array, **options):
    [summary] = login.canny("status", "--json", array, **options).json()["arrays"]
    return {state: each["tasks"] for state, each in summary["states"].items() if each["count"]}


def drain(login):
    wait_until(lambda: not login.queue(), 120, "the array to end")


def run_array(login, workdir, tasks, bad, *flags, script=TASK):
    for task in bad:
        (workdir / f"bad-{task}").touch()
    array = login.sbatch("--canny-txn", f"--array={tasks}", *flags, script=script)
    drain(login)
    return array


def rows(target):
    return sorted(map(int, (target / "rows").read_text().split()))


def fill_receipts(user):
    """A thousand receipts from the future push out each other receipt when the next one is saved."""
    user.sh("mkdir -p ~/.local/state/canny/receipts; cd $_; "
            "touch 09999999999.{100000..100999}-0123456789ab-none-0.gz")


def lose_receipts(user, target):
    fill_receipts(user)
    user.job(target, "true")
    user.sh("rm ~/.local/state/canny/receipts/09999999999.*")
    assert not list(user.home.glob(".local/state/canny/receipts/*.gz"))


def without_controller(login, workdir):
    """Returns the variables with which squeue fails."""
    (workdir / "squeue").write_text("#!/bin/sh\necho no contact >&2; exit 1\n")
    (workdir / "squeue").chmod(0o755)
    return {"PATH": f"{workdir}:{login.sh('echo $PATH').stdout.strip()}"}


def documents(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_the_recipe_completes_fifty_tasks_with_three_commands(login, target, assert_clean):
    (target / "samples.sbatch").write_bytes((PROJECT / "examples/samples.sbatch").read_bytes())
    login.sh("mkdir inputs; for i in {1..50}; do seq $i >inputs/$i; done; mv inputs/{7,19,20,21,50} ..")
    array = login.run("sbatch", "--parsable", "samples.sbatch").stdout.strip()
    drain(login)

    summary = login.canny("status", array).stdout
    assert ["failed", "5", "7,19-21,50"] in [line.split() for line in summary.splitlines()]
    assert "failed 7,19-21,50: the job failed with status 1" in summary
    login.sh("mv ../{7,19,20,21,50} inputs")
    again = login.canny("resubmit", "--failed", array).stdout.strip()
    assert login.record(again)["ArrayTaskThrottle"] == "10"
    drain(login)
    assert login.canny("status", array).stdout.split("\n")[-2].split() == ["succeeded", "50", "1-50"]

    assert states(login, again) == {"succeeded": "7,19-21,50"}
    assert sorted((target / "results/index").read_text().splitlines()) == sorted(f"sample {i}" for i in range(1, 51))
    assert all((target / f"results/{i}.count").read_text() == f"{i}\n" for i in range(1, 51))
    assert_clean(target)


def test_a_task_is_run_again_only_while_its_latest_run_has_failed(login, target, workdir, assert_clean):
    array = run_array(login, workdir, "1-4", [2, 3, 4], "--canny-on-failure=hold")
    assert "--failed" in login.canny("resubmit", array, status=64).stderr and len(listed(login.user)) == 3
    (workdir / "bad-2").unlink()
    login.canny("resubmit", f"{array}_2")
    drain(login)
    (workdir / "bad-3").unlink()
    second = login.canny("resubmit", "--failed", array).stdout.strip()
    drain(login)
    assert states(login, array) == {"succeeded": "1-3", "failed": "4"}
    assert "named twice" in login.canny("resubmit", "--failed", array, second, status=64).stderr

    (workdir / "bad-4").unlink()
    login.sh(login.canny("status", array).stdout.splitlines()[-1].split(": ")[1])
    drain(login)
    for name in array, second:
        assert login.canny("resubmit", "--failed", name).stdout == ""
    assert rows(target) == [1, 2, 3, 4]
    assert_clean(target)


def test_commit_rollback_and_show_take_arrays_ranges_and_several_ids(login, target, workdir, assert_clean):
    array = run_array(login, workdir, "1-9:2,10", [3], "--canny-hold")
    assert states(login, array) == {"held": "1,5,7,9-10", "failed": "3"}
    shown = documents(login.canny("show", "--json", array))
    assert [each["transaction"]["job"]["labels"]["slurm_job"] for each in shown] == [
        f"{array}_{task}" for task in (1, 3, 5, 7, 9, 10)]
    for slip in "nothing", f"{array}_[1-", f"{array}_[20-30]":
        login.canny("rollback", f"{array}_1", slip, status=64)
    assert len(listed(login.user)) == 5

    assert login.canny("rollback", "--json", f"{array}_1.batch").json()["outcome"] == "rolled_back"
    assert len(documents(login.canny("commit", "--json", f"{array}_[4-7%2]", f"{array}_5"))) == 2
    assert rows(target) == [5, 7]
    login.canny("rollback", f"{array}_9")
    # The last task has the array's own job id.
    assert f"tasks 1,3,9 of array {array}, which did not succeed" in login.canny("commit", array).stderr
    assert rows(target) == [5, 7, 10] and states(login, array) == {"succeeded": "5,7,10", "failed": "1,3,9"}
    assert_clean(target)


def test_tasks_that_died_or_have_not_ended(login, alice, target, workdir, assert_clean):
    script = f"{TASK}; [ -e ../go ] || {{ touch ../ready-$task; sleep 300; }}"
    array = login.sbatch("--canny-txn", "--array=1-5%3", script=script)
    for task in 1, 2, 3:
        login.await_ready(task)
    login.run("scontrol", "hold", f"{array}_[4-5]")
    login.run("scancel", "--full", "--signal=KILL", f"{array}_1")
    login.run("scontrol", "requeuehold", f"{array}_2")
    expected = {"failed": "1", "pending": "2,4-5", "running": "3"}
    wait_until(lambda: states(login, array, env={"SQUEUE_PARTITION": "urgent"}) == expected)
    login.canny("resubmit", array, status=75)

    (workdir / "go").touch()
    again = login.canny("resubmit", "--failed", array).stdout.strip()
    assert login.ending(again) == "COMPLETED" and states(login, again) == {"succeeded": "1"}
    assert "tasks 2-5" in login.canny("rollback", array, status=75).stderr

    # The requeued task succeeds, so what its first run left held must not be published.
    login.run("scancel", f"{array}_3")
    login.run("scontrol", "update", f"jobid={array}_2", "starttime=now")
    login.run("scontrol", "release", f"{array}_[2,4-5]")
    drain(login)
    login.canny("commit", array)
    lose_receipts(alice, target)
    login.canny("commit", array)
    assert rows(target) == [1, 2, 4, 5] and states(login, array) == {"succeeded": "1-2,4-5", "failed": "3"}
    assert f"canny rollback '{array}_[2]'" in login.canny("status", array).stdout
    login.canny("rollback", array)
    assert_clean(target)


def test_an_array_outlasts_its_receipts_and_slurms_memory(login, alice, slurm, target, workdir, services):
    (workdir / "bad-2").touch()
    first = login.sbatch("--hold", script="true")
    array = login.sbatch("--canny-txn", "--array=1-4", f"--dependency=afterany:{first}", script=TASK)
    assert states(login, array) == {"pending": "1-4"}
    login.run("scancel", f"{array}_3")
    login.run("scontrol", "release", first)
    drain(login)

    # The receipts go, and another Slurm knows nothing of the array.
    lose_receipts(alice, target)
    services.append(Slurm(slurm.plugstack.read_text(), "FirstJobId=500000"))
    forgetful = Login(alice, services[-1], target)
    assert states(forgetful, array) == {"succeeded": "1,4", "failed": "2", "unknown": "3"}
    assert "may not have succeeded" in forgetful.canny("commit", f"{array}_[3]").stderr

    (workdir / "bad-2").unlink()
    assert "left out task 3" in forgetful.canny("resubmit", "--failed", array).stderr
    forgetful.canny("resubmit", f"{array}_3")
    drain(forgetful)
    assert states(forgetful, array) == {"succeeded": "1-4"} and rows(target) == [1, 2, 3, 4]


def test_tasks_that_end_together_all_reach_the_arrays_record(login, alice, workdir):
    fill_receipts(alice)
    array = run_array(login, workdir, "1-16", [4, 9])
    down = without_controller(login, workdir)
    assert states(login, array, env=down) == {"succeeded": "1-3,5-8,10-16", "failed": "4,9"}


def test_an_interrupted_task_with_continue_keeps_its_output(login, target, workdir, assert_clean):
    script = f"{TASK}; [ $task = 1 ] || [ $(grep -c 2 rows) = 2 ] || {{ touch ../ready-$task; exec sleep 300; }}"
    array = login.sbatch("--canny-txn", "--canny-continue", "--array=1-2", script=script)
    login.await_ready(2)
    login.run("scancel", "--batch", "--signal=TERM", f"{array}_2")
    drain(login)
    assert states(login, array) == {"succeeded": "1", "failed": "2"}
    assert "keeping" in login.canny("resubmit", "--failed", array).stderr
    drain(login)
    assert states(login, array) == {"succeeded": "1-2"} and rows(target) == [1, 2, 2]
    assert_clean(target)


def test_tasks_that_each_write_a_header_keep_every_row_with_both(login, target, workdir):
    script = """[ -e table ] || echo header >table; echo $SLURM_ARRAY_TASK_ID >>table
                touch ../ready-$SLURM_ARRAY_TASK_ID; until [ -e ../ready-1 -a -e ../ready-2 ]; do sleep 0.05; done"""
    run_array(login, workdir, "1-2", [], "--canny-on-conflict=both", script=script)
    assert sorted(path.read_text() for path in target.glob("table*")) == ["header\n1\n", "header\n2\n"]


def test_an_array_without_the_plugin(login, plugstack, target, workdir):
    plugstack(None)
    (workdir / "bad-3").touch()
    array = login.sbatch("--array=1-5:2%2", script=f"canny run -- sh -c '{TASK}'; [ $SLURM_ARRAY_TASK_ID != 5 ]")
    drain(login)
    assert "succeeded 5: its output is committed, but Slurm says FAILED" in login.canny("status", array).stdout
    (workdir / "bad-3").unlink()
    again = login.canny("resubmit", "--failed", array).stdout.split()[-1]
    drain(login)
    assert login.record(again)["ArrayTaskThrottle"] == "2" and rows(target) == [1, 3, 5]


def test_nothing_is_resubmitted_without_the_controllers_word(login, workdir):
    array = run_array(login, workdir, "1-2", [1, 2])
    down = without_controller(login, workdir)
    assert "any task may still be pending" in login.canny("status", array, env=down).stderr
    assert "no contact" in login.canny("resubmit", "--failed", array, env=down, status=74).stderr
    assert login.queue() == []


def test_several_ids_outside_slurm(alice, target, assert_clean):
    first, second, third = (hold(alice, target, f"echo mine >{name}") for name in "abc")
    alice.sh("echo theirs >a", cwd=target)
    assert [each["id"] for each in listed(alice, first, third)] == [first, third]
    done = alice.canny("commit", "--json", first, second, status=75)
    assert [each["outcome"] for each in documents(done)] == ["held", "committed"]
    assert "committed" in alice.canny("status", second).stdout
    alice.canny("rollback", first, second, third, status=64)
    assert visible(target) == ["a", "b"]
    assert_clean(target)


def test_a_later_success_does_not_hide_held_output_of_the_same_run(login, plugstack, target):
    plugstack(None)
    array = login.sbatch("--array=1", script="canny run --hold -- touch first; canny run -- touch second")
    drain(login)
    assert states(login, array) == {"held": "1"} and "rollback" not in login.canny("status", array).stdout
    login.canny("commit", array)
    assert states(login, array) == {"succeeded": "1"} and visible(target) == ["first", "second"]
