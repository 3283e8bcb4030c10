"""What canny does when the controller fails to answer, or gives answers that the rig's Slurm cannot give."""
import pytest

from support import names, wait_until
from support.transactions import listed, visible

# The job ends with 0 when it is told to, or on SIGTERM.
WAITS = "trap 'exit 0' TERM; touch result ../ready-$SLURM_JOB_ID; until [ -e ../go ]; do sleep 0.05; done"


@pytest.fixture
def job_at_its_limit(login, fake_scontrol):
    """Submits a script that calls `canny run`, and whose record says that its time limit has just passed.

    `job_query` is shell code for `show job`. In it, $n counts those queries, and `record` prints the answer.
    """
    def submit(job_query="record", cases=""):
        variables = fake_scontrol(f"""'show job'*)
            record() {{ real show job $SLURM_JOB_ID | sed "s/ EndTime=[^ ]*/ EndTime=$(date +%s)/"; }}
            n=$(grep -c 'show job' queries); {job_query} ;;
            {cases}""")
        return login.sbatch(script=f'canny run -- bash -c "{WAITS}"; exit', env=variables)
    return submit


def await_query(workdir, text, count=1):
    queries = workdir / "queries"
    wait_until(lambda: queries.exists() and queries.read_text().count(text) >= count, what=f"the query '{text}'")


def test_a_job_that_canny_stopped_is_no_success_if_the_last_query_fails(login, job_at_its_limit, target):
    """Slurm is ending the job, but its SIGTERM has reached only the script, as under proctrack/cgroup."""
    job = job_at_its_limit("""case $n in
        1) record ;;
        2) until [ -e ready-$SLURM_JOB_ID ]; do sleep 0.05; done
           record | sed 's/JobState=RUNNING Reason=[^ ]*/JobState=COMPLETING Reason=TimeLimit/' ;;
        *) exit 1 ;;
        esac""")
    assert login.ending(job) == "FAILED" and "time limit reached" in login.log(job)
    assert visible(target) == []
    login.canny("commit", job)
    assert names(target) == ["result"]


def test_canny_notices_a_preemption_that_only_the_scripts_trap_hears_of(login, fake_scontrol, target):
    """As under proctrack/cgroup, the signal goes only to the script."""
    variables = fake_scontrol("""'show job'*) [ -e preempted ] && echo JobState=PREEMPTED || real "$@" ;;""")
    job = login.await_ready(login.sbatch(script=f'trap : TERM; canny run -- bash -c "{WAITS}"; exit', env=variables))
    login.run("touch", "../preempted")
    login.run("scancel", "--batch", "--signal=TERM", job)
    assert login.ending(job) == "FAILED"
    assert [(row["state"], row["reason"]) for row in listed(login.user, target)] == [("held", "the job was preempted")]


def test_a_failed_query_at_the_time_limit_stops_no_job(login, job_at_its_limit, target, workdir):
    """The limit has been raised, as the next answer shows."""
    job = job_at_its_limit('case $n in 1) record ;; 2) exit 1 ;; *) real "$@" ;; esac')
    await_query(workdir, "show job", 3)
    (workdir / "go").touch()
    assert login.ending(job) == "COMPLETED" and names(target) == ["result"]


@pytest.mark.parametrize("cluster, partition, is_stopped", [
    ("0 min", "5", False), ("0 min", "UNLIMITED", False), ("5 min", "NONE", False), ("5 min", "0", True)])
def test_a_partitions_over_time_limit_overrides_the_clusters(login, job_at_its_limit, target, workdir, cluster,
                                                             partition, is_stopped):
    job = job_at_its_limit(cases=f"""
        'show config') real "$@" | sed 's/^OverTimeLimit .*/OverTimeLimit = {cluster}/' ;;
        'show partition p') real "$@" | sed 's/OverTimeLimit=NONE/OverTimeLimit={partition}/' ;;""")
    await_query(workdir, "show partition")
    if is_stopped:
        wait_until(lambda: "time limit reached" in login.log(job))
        assert visible(target) == []
    else:
        (workdir / "go").touch()
        assert login.ending(job) == "COMPLETED" and names(target) == ["result"]


# The QOS has the fields that Slurm 22.05 prints around its mode. A mode of None makes the query fail.
@pytest.mark.parametrize("plugin, cluster, partition, qos, was_suspended, is_preempted", [
    ("partition_prio", "GANG,SUSPEND", "GANG,SUSPEND", None, False, False),
    ("partition_prio", "GANG,SUSPEND", "REQUEUE", None, False, True),
    ("partition_prio", "GANG,SUSPEND", None, None, False, True),
    ("partition_prio", "GANG,SUSPEND", None, None, True, False),
    ("qos", "GANG,SUSPEND", "GANG,SUSPEND", "CANCEL", False, True),
    ("qos", "GANG,SUSPEND", "GANG,SUSPEND", "CANCEL", True, True),
    ("qos", "GANG,SUSPEND", "GANG,SUSPEND", None, False, True),
    ("qos", "GANG,SUSPEND", "CANCEL", "OFF", False, False),
    ("qos", "GANG,CANCEL", "GANG,CANCEL", "SUSPEND", False, False)])
def test_under_gang_scheduling_the_jobs_own_preempt_mode_decides(login, fake_scontrol, target, plugin, cluster,
                                                                 partition, qos, was_suspended, is_preempted):
    """The job is marked for preemption, and exits with 0. Its end has not moved, as when its limit is near."""
    suspended = 2000 if was_suspended else "None"
    variables = fake_scontrol(f"""
        'show job'*) echo "JobId=$3 JobState=RUNNING Partition=p QOS=low PreemptTime=1000 SuspendTime={suspended}" ;;
        'show config') printf 'PreemptMode = {cluster}\\nPreemptType = preempt/{plugin}\\n' ;;
        'show partition p') [ {partition} != None ] && echo 'PartitionName=p PreemptMode={partition}' ;;
        'show assoc_mgr flags=qos qos=low') [ {qos} != None ] &&
            printf 'QOS Records\\n\\nQOS=low(2)\\n    MinTRESPJ=\\n    PreemptMode={qos}\\n    Priority=0\\n' ;;""")
    done = login.srun("--canny-txn", script="touch result", env=variables, status=143 if is_preempted else 0)
    assert ("the job was preempted" in done.stderr) == is_preempted
    assert visible(target) == ([] if is_preempted else ["result"])


def test_a_task_of_an_array_asks_again_for_its_index(login, fake_scontrol, target):
    """Task 2 has the array's own id, which proves that it belongs to the array. So only task 1 must ask again."""
    variables = fake_scontrol("""'show job'*) ! mkdir failed-$SLURM_JOB_ID 2>/dev/null && real "$@" ;;""")
    job = login.sbatch("--canny-txn=%a", "--array=1-2", script='touch "$CANNY_OUT/result"', env=variables)
    assert [login.ending(f"{job}_{task}") for task in "12"] == ["COMPLETED"] * 2
    assert names(target) == ["1", "1/result", "2", "2/result"]


def test_resubmit_needs_no_force_for_a_script_that_had_no_arguments(login, fake_scontrol, target, workdir):
    """Slurm 24.11 does not tell the arguments. --force is no way to say so, because it also takes over."""
    variables = fake_scontrol("""--version) echo slurm 24.11.0 ;;
        'show job'*) real "$@" | grep -v SubmitLine= ;;""")
    (workdir / "job.sh").write_text("""#!/bin/sh
        exec canny run --on-failure=hold -- sh -c 'echo $# >result; [ -e ../mended ]' sh "$@"
        """)
    job = login.run("sbatch", "--parsable", "-o/dev/null", workdir / "job.sh", env=variables).stdout.strip()
    assert login.ending(job) == "FAILED"
    (workdir / "mended").touch()
    for flags in [], ["--force"]:
        said = login.canny("resubmit", job, *flags, status=64).stderr
        assert f"'canny resubmit {job} --' if there were none" in said and len(listed(login.user)) == 1
    assert login.ending(login.canny("resubmit", job, "--").stdout.split()[-1]) == "COMPLETED"
    assert (target / "result").read_text() == "0\n"
