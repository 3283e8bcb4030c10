"""canny beside other parts of a site's Slurm: containers, other plugins, PMIx, gang scheduling and CPU binding."""
import os
import subprocess

import pytest

from rig.machine import RIG, new_directory
from rig.slurm import Slurm
from support import names, require, wait_until
from support.cluster import TRAPS_TERM, Login, slurm_release
from support.nodes import MODES, flags
from support.transactions import visible

WAY_OUT = "only to an srun in that script"


def compile_c(source, *options):
    require("cc")
    result = new_directory("compiled") / source.removesuffix(".c")
    subprocess.run(["cc", "-o", result, RIG / source, *options], check=True)
    return result


@pytest.fixture(scope="module")
def neighbour():
    return compile_c("slurm_neighbour.c", "-shared", "-fPIC")


@pytest.fixture
def pyxis(slurm, plugstack, neighbour, prefix):
    """Loads the stand-in for Pyxis, and returns the flags for a container that lacks canny."""
    def load(arguments=""):
        plugstack(f"{arguments}\noptional {neighbour}")
        return [f"--container-image={prefix}"]
    return load


def test_a_container_in_a_chosen_partition_runs_plainly(login, pyxis, target):
    options = pyxis("partitions=p")
    done = login.srun(*options, "-N1", "-n2", script="touch step-$(id -u); exit 3", status=3)
    assert done.stderr.count("running without a transaction") == 1
    job = login.sbatch(script=f"#SBATCH {options[0]}\ntouch script-$(id -u); exit 3")
    assert login.ending(job) == "FAILED" and "running without a transaction" in login.log(job)
    assert names(target) == ["script-0", "step-0"]


def test_a_container_with_a_transaction_of_its_own_is_refused_with_a_way_that_works(login, pyxis, target):
    [option] = pyxis()
    assert WAY_OUT in login.srun("--canny-txn", option, script="touch ran", status=1).stderr
    assert WAY_OUT in login.run("sbatch", "--canny-txn", option, "--wrap=touch ran", status=1).stderr
    on_two_nodes = login.sbatch("--canny-txn", "-N2", script=f"srun {option} touch ran")
    assert login.ending(on_two_nodes) == "FAILED" and WAY_OUT in login.log(on_two_nodes)
    for status, state in (1, "FAILED"), (0, "COMPLETED"):
        job = login.sbatch("--canny-txn", script=f"srun {option} sh -c 'touch {status}-$(id -u)'; exit {status}")
        assert login.ending(job) == state, login.log(job)
    assert names(target) == ["0-0"]


def test_a_plugin_that_adds_arguments_does_not_remove_the_transaction(login, slurm, plugstack, neighbour, target):
    if slurm_release() < (23, 11):
        pytest.skip("this Slurm lets no plugin add arguments")
    slurm.plugstack.write_text(f"optional {neighbour} prepend\n{slurm.plugstack.read_text()}")
    done = login.srun("--canny-txn", script="echo $WRAPPED; touch result; exit 3", status=3)
    assert done.stdout == "yes\n" and names(target) == []
    (target.parent / "job.sh").write_text("#!/bin/sh\ntouch result; exit 3\n")
    job = login.run("sbatch", "--parsable", "-o/dev/null", "--canny-txn", "../job.sh").stdout.strip()
    assert login.ending(job) == "FAILED"
    assert login.ending(login.canny("resubmit", job).stdout.strip()) == "FAILED" and names(target) == []


@pytest.mark.parametrize("trouble", ["second=SLURM_CONTAINER", pytest.param("await={}/ran-1", marks=pytest.mark.long)],
                         ids=["follower-cannot-join", "leader-is-late"])
def test_no_task_in_a_chosen_partition_runs_plainly_alone(login, slurm, plugstack, neighbour, target, trouble):
    plugstack("partitions=p")
    slurm.plugstack.write_text(f"optional {neighbour} {trouble.format(target)}\n{slurm.plugstack.read_text()}")
    done = login.srun("-N1", "-n3", script="touch ran-$SLURM_PROCID; exit 3", status=3)
    assert done.stderr.count("running without a transaction") == 1
    assert names(target) == ["ran-0", "ran-1", "ran-2"]


@pytest.mark.deployed
@MODES
def test_pmix_ranks_find_each_other(login, slurm, target, mode):
    plugins = login.run("srun", "--mpi=list")
    if "pmix" not in plugins.stdout + plugins.stderr:
        pytest.skip("this Slurm was built without PMIx")
    options = subprocess.check_output(["pkg-config", "--cflags", "--libs", "pmix"], text=True).split()
    ranks = compile_c("slurm_pmix_ranks.c", *options)
    login.run("srun", "--mpi=pmix", "--canny-txn=one", "-N1", "-n3", ranks, "one")
    assert [path.read_text() for path in (target / "one").iterdir()] == ["3\n"] * 3
    # The two nodes share one host, so each needs a directory of its own for PMIx.
    login.run("srun", "--mpi=pmix", *flags(slurm, "two", mode), "-n4", ranks, "two",
              env={"SLURM_PMIX_TMPDIR": slurm.scratch, "SLURM_PMIX_DIRECT_CONN": "false"})
    assert [path.read_text() for path in (target / "two").iterdir()] == ["4\n"] * 4


@pytest.fixture
def cluster_with(alice, slurm, target, services):
    """Starts another cluster with these lines in slurm.conf, and logs alice in."""
    def start(lines):
        services.append(Slurm(slurm.plugstack.read_text(), lines))
        logins.append(Login(alice, services[-1], target))
        return logins[-1]
    logins = []
    yield start
    for login in logins:
        login.run("scancel", "--me")
        wait_until(lambda: not login.queue(), 60)


def test_a_job_that_was_suspended_for_another_was_not_preempted(cluster_with, target, workdir):
    login = cluster_with("PreemptMode=SUSPEND,GANG\nSelectType=select/linear\nSelectTypeParameters=CR_Memory\n"
                         "DefMemPerNode=100")
    kept, cancelled = (login.await_ready(login.sbatch("--canny-txn", f"-w{node}", script=f"""
        trap 'touch ../resumed-$SLURM_JOB_ID' CONT
        touch {node} ../ready-$SLURM_JOB_ID; until [ -e ../go ]; do sleep 0.05; done""")) for node in ("n1", "n2"))
    urgent = login.sbatch("-purgent", "-N2", script="until [ -e ../resume ]; do sleep 0.05; done")
    wait_until(lambda: {login.record(job)["JobState"] for job in (kept, cancelled)} == {"SUSPENDED"})
    (workdir / "resume").touch()
    login.ending(urgent)
    wait_until(lambda: len(list(workdir.glob("resumed-*"))) == 2)
    assert login.record(kept)["PreemptTime"] != "None"
    login.run("scancel", cancelled)
    assert login.ending(cancelled) == "CANCELLED" and "the job was cancelled" in login.log(cancelled)
    (workdir / "go").touch()
    assert login.ending(kept) == "COMPLETED" and names(target) == ["n1"]


def test_a_script_that_ends_in_its_grace_time_was_preempted(cluster_with, target):
    """Only the step gets the signal, and the job is still running when the script exits with 0."""
    login = cluster_with("PartitionName=p Nodes=n1,n2 Default=YES GraceTime=120\n"
                         "PartitionName=urgent Nodes=n1,n2 PriorityTier=2")
    jobs = [login.await_ready(login.sbatch("--canny-txn", f"-w{node}", "--exclusive", f"-t{minutes}",
                                           script=f'srun bash -c "{TRAPS_TERM}"'))
            for node, minutes in [("n1", 60), ("n2", 1)]]
    login.run("srun", "-purgent", "-N2", "true")
    assert ["the job was preempted" in login.log(job) for job in jobs] == [True, True]
    assert visible(target) == []


def test_canny_uses_the_processors_of_all_tasks_and_each_task_keeps_its_own(login, workdir):
    processors = sorted(os.sched_getaffinity(0))[:2]
    if len(processors) < 2:
        pytest.skip("this machine has one processor")
    (workdir / "bind").write_text(f"""#!/bin/bash
        processors=({processors[0]} {processors[1]})
        taskset -pc ${{processors[SLURM_LOCALID]}} $SLURM_TASK_PID >/dev/null""")
    (workdir / "bind").chmod(0o755)
    for tasks in 1, 2:
        done = login.srun("--canny-txn", "-N1", f"-n{tasks}", "--overcommit", f"--task-prolog={workdir}/bind",
                          script="""
            echo task $(nproc); [ $SLURM_LOCALID = 0 ] || exit 0
            for thread in /proc/$(pgrep -P $SLURM_TASK_PID canny-helper)/task/*; do
                python3 -Sc 'import os, sys; print("canny", len(os.sched_getaffinity(int(sys.argv[1]))))' ${thread##*/}
            done""")
        assert set(done.stdout.splitlines()) == {"task 1", f"canny {tasks}"}
