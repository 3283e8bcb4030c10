"""One transaction on two nodes, each with its own scratch and its own GlusterFS client."""
import pytest

from bench.nodes import measure
from support import assert_same_tree, litter, names, snapshot, wait_until
from support.nodes import MODES, MPI, build_ranks, erase_node_scratch, flags, node_scratch, own_client_on_n2
from support.transactions import listed

PLACES = ["0 of 4 on n1\n", "1 of 4 on n1\n", "2 of 4 on n2\n", "3 of 4 on n2\n"]
# Each task writes its result only when it is told to end. It touches `ready.RANK` beside the target once it waits.
# Slurm may signal `sleep` before its shell, so the task loops: the end of one `sleep` must not end it without the trap.
TRAPS_TERM_ON_NODES = """trap 'wait; exit 0' TERM
    srun bash -c 'trap "echo last >$SLURM_PROCID; exit 0" TERM; echo first >$SLURM_PROCID
                  touch ../ready.$SLURM_PROCID; while :; do sleep 0.1; done' & wait"""


@pytest.fixture(scope="module")
def ranks():
    return build_ranks()


@pytest.fixture
def out(login, slurm, gluster, gluster_volume):
    """A missing directory on GlusterFS."""
    with own_client_on_n2(slurm, gluster_volume):
        yield gluster[0] / "out"
    assert node_scratch(slurm) == []


def assert_ranks_wrote(directory, mode):
    assert [(directory / f"rank.{rank}").read_text() for rank in range(4)] == PLACES
    if mode == "shared":
        assert (directory / "all").read_text() == "".join(letter * 1000 for letter in "abcd") * 50


@MODES
def test_an_mpi_job_is_published_whole(login, slurm, out, ranks, mode):
    done = login.run("srun", *flags(slurm, out, mode), "--ntasks-per-node=2", "--mpi=pmi2", ranks, out, mode, env=MPI)
    assert_ranks_wrote(out, mode)
    assert done.stderr.count("canny: ") == 1 and f"committed {4 + (mode == 'shared')} entries" in done.stderr
    assert litter(out) == []


def test_an_mpi_job_reads_an_input_beside_its_output_and_runs_again_over_its_result(login, slurm, out, ranks):
    def run(letters, *dying_rank):
        login.sh(f"printf {letters} >{out}/letters")
        job = login.sbatch(f"--canny-txn={out}", f"--canny-scratch={slurm.scratch}", "-N2", "--ntasks-per-node=2",
                           "--canny-node-timeout=6s", env=MPI,
                           script=f"srun --mpi=pmi2 {ranks} {out} shared {' '.join(dying_rank)}")
        return login.ending(job), login.log(job)

    def assert_result(letters):
        assert (out / "all").read_text() == "".join(letter * 1000 for letter in letters) * 50
        assert names(out) == ["all", "letters", *(f"rank.{rank}" for rank in range(4))]
    login.sh(f"mkdir {out}; printf wxyz >{out}/letters")
    login.run("srun", f"--canny-txn={out}", f"--canny-scratch={slurm.scratch}", "-N2", "--ntasks-per-node=2",
              "--mpi=pmi2", ranks, out, "shared", env=MPI)
    assert_result("wxyz")
    ending, log = run("klmn")
    assert ending == "COMPLETED", log
    assert_result("klmn")
    ending, log = run("pqrs", "3")
    assert ending == "FAILED" and "rolled back" in log, log
    assert_result("klmn")
    erase_node_scratch(slurm)


def test_a_change_on_another_node_is_found_behind_the_first_nodes_cache(login, slurm, out):
    login.sh(f"mkdir -p {out}/d; cd {out}/d; for f in same-stat grown gone; do echo old >$f; done; touch -d @9 *")
    job = login.sbatch(*flags(slurm, out, "shared"), script=f"""
        cd {out}/d; cat *; ls -l
        srun -N1 -n1 -w n2 sh -ec 'echo new >same-stat; touch -d @9 same-stat; echo more >>grown; rm gone'""")
    assert login.ending(job) == "COMPLETED", login.log(job)
    assert {name: (out / "d" / name).read_text() for name in names(out / "d")} == {
        "grown": "old\nmore\n", "same-stat": "new\n"}


@pytest.mark.long
def test_the_other_nodes_wait_for_a_seeding_that_outlasts_their_timeout(login, slurm, alice, slowfs):
    storage = slowfs(rtt_us=0, mbps=2)
    target = alice.mkdir(storage.back / "out")
    alice.sh("head -c 6M /dev/urandom >input", cwd=target)
    login.srun(*flags(slurm, storage.mnt / "out", "shared"), "--canny-node-timeout=4s",
               script=f"head -c 9 {storage.mnt}/out/input >{storage.mnt}/out/$SLURM_PROCID")
    assert (target / "1").read_bytes() == (target / "input").read_bytes()[:9]


@MODES
def test_a_script_and_its_steps_see_each_other_and_are_held_as_one(login, slurm, out, ranks, workdir, mode):
    job = login.sbatch(*flags(slurm, out, mode), "--ntasks-per-node=2", "--canny-hold", env=MPI, script=f"""
        cd {out}; mkdir run; echo input >run/in; cd run; [ ! -e rank.3 ]
        srun --mpi=pmi2 {ranks} . {mode}
        cat rank.? >summary
        srun --export=NONE /bin/sh -ec 'cat in rank.$((3 - SLURM_PROCID)) >../echo.$SLURM_PROCID'
        env -i SLURM_CONF=$SLURM_CONF $(which srun) --jobid=$SLURM_JOB_ID -N1 -n1 -w n2 /bin/cp summary copy
        cmp summary copy""")
    assert login.ending(job) == "COMPLETED", login.log(job)
    assert [name for name in names(out) if not name.startswith(".canny-")] == []
    [held] = listed(login.user, out)
    assert held["state"] == "held"
    shown = login.canny("show", job, "--json").json()["outputs"]
    login.canny("export", job, workdir / "exported")
    login.canny("commit", job)
    assert_ranks_wrote(out / "run", mode)
    assert (out / "run/copy").read_text() == "".join(PLACES)
    assert [(out / f"echo.{rank}").read_text() for rank in range(4)] == ["input\n" + text for text in PLACES[::-1]]
    assert [output["path"] for output in shown] == names(out) == names(workdir / "exported")


@MODES
def test_a_rank_that_dies_ends_the_others_and_publishes_nothing(login, slurm, out, ranks, mode):
    """MPI may abort, and then Slurm kills the step's canny processes too."""
    job = login.sbatch(*flags(slurm, out, mode), "--canny-node-timeout=6s", "--ntasks-per-node=2", env=MPI,
                       script=f"srun --mpi=pmi2 {ranks} {out} {mode} 3")
    assert login.ending(job) == "FAILED" and "rolled back" in login.log(job), login.log(job)
    assert not out.exists()
    erase_node_scratch(slurm)


@MODES
def test_a_failed_rank_fails_a_script_that_ignores_it(login, slurm, target, mode, assert_clean):
    job = login.sbatch(*flags(slurm, target, mode), "--canny-node-timeout=4s", script="""
        srun bash -c 'echo x >f.$SLURM_PROCID; [ $SLURM_PROCID = 1 ] && exit 3; sleep 300' || true""")
    assert (login.ending(job), login.record(job)["ExitCode"]) == ("FAILED", "3:0")
    assert "task 1 on n2 failed with status 3" in login.log(job) and names(target) == []
    assert_clean(target)


def test_a_retry_starts_all_nodes_afresh(login, slurm, target):
    job = login.sbatch(*flags(slurm, target, "shared"), "--canny-retries=1", script="""
        srun bash -c 'run=${SLURM_RESTART_COUNT:-0}.$SLURM_PROCID; touch $run; [ $run != 0.1 ]'""")
    assert login.ending(job) == "COMPLETED", login.log(job)
    assert names(target) == ["1.0", "1.1"]


@MODES
def test_a_running_job_is_one_transaction_and_a_requeue_holds_it(login, slurm, target, workdir, mode):
    job = login.sbatch(*flags(slurm, target, mode), script="""
        mkdir d; srun bash -c 'echo x >d/$SLURM_PROCID; sleep 300'""")

    def shown():
        done = login.canny("show", job, "--json", status=None)
        return done.status == 0 and [output["path"] for output in done.json()["outputs"]] == ["d", "d/0", "d/1"]
    wait_until(shown, what="both nodes' files")
    assert [row["state"] for row in listed(login.user, target)] == ["running"]
    login.run("scontrol", "requeuehold", job)
    wait_until(lambda: [row["state"] for row in listed(login.user, target)] == ["held"], what="the hold")
    login.canny("commit", job)
    assert names(target) == ["d", "d/0", "d/1"], login.log(job)


@MODES
def test_scancel_rolls_back_all_nodes_even_if_every_task_exits_0(login, slurm, target, workdir, mode, assert_clean):
    job = login.sbatch(*flags(slurm, target, mode), script=TRAPS_TERM_ON_NODES)
    wait_until(lambda: len(list(workdir.glob("ready.*"))) == 2, what="both tasks")
    login.run("scancel", job)
    assert login.ending(job) == "CANCELLED"
    assert "the job was cancelled" in login.log(job) and names(target) == [], login.log(job)
    assert node_scratch(slurm) == []
    assert_clean(target)


def test_a_time_limit_holds_the_output_of_all_nodes(login, slurm, alice, workdir, assert_clean):
    """Both modes in one test, because Slurm looks at time limits only twice a minute."""
    jobs = {}
    for mode in ("shared", "per-node"):
        target = alice.mkdir(alice.mkdir(workdir / mode) / "out")
        jobs[target] = login.sbatch(*flags(slurm, target, mode), "-t5", script=TRAPS_TERM_ON_NODES, cwd=target)
    wait_until(lambda: len(list(workdir.glob("*/ready.*"))) == 4, what="all tasks")
    for job in jobs.values():
        login.run("scontrol", "update", f"JobId={job}", "EndTime=now")
    for target, job in jobs.items():
        assert login.ending(job, timeout=90) == "TIMEOUT"
        assert "canny: time limit reached" in login.log(job) and not (target / "0").exists(), login.log(job)
        login.canny("commit", job)
        results = {name: (target / name).read_text() for name in names(target)}
        assert results == {"0": "last\n", "1": "last\n"}, f"{target}: {login.log(job)}"
    assert node_scratch(slurm) == []
    assert_clean(workdir)


def test_the_default_is_shared_and_keeps_modes_and_the_log(login, alice, target, workdir):
    work = """mkdir -p ro/deep; echo x >ro/deep/f; ln ro/deep/f twin; ln -s ro link
              chmod 0 twin; chmod 555 ro; chmod 750 ."""
    job = login.sbatch("--canny-txn", "-N2", "-o", "log", script=f"srun -N1 -n1 -w n2 sh -ec '{work}'")
    assert login.ending(job) == "COMPLETED", (target / "log").read_text()
    alice.sh(work, cwd=alice.mkdir(workdir / "plain"))
    (target / "log").unlink()
    assert_same_tree(target, workdir / "plain")


@pytest.mark.parametrize("options, complaint", [
    (["--canny-txn"], "--canny-capture=per-node"),
    (["--canny-txn=new", "--canny-capture=view"], "2 nodes"),
    (["--canny-txn=new", "--canny-checkpoint-on=*.cpt"], "--canny-checkpoint-on"),
    (["--canny-txn=new", "--canny-retries=1"], "sbatch --canny-txn"),
    (["--canny-txn=/etc/new"], "Permission denied")])
def test_what_cannot_span_nodes_is_refused_once_and_promptly(login, target, options, complaint):
    login.sh("truncate -s 11G old")
    before = snapshot(target)
    done = login.srun("-N2", *options, script="touch ../started", status=None, timeout=60)
    assert done.status in (64, 74) and done.stderr.count(complaint) == 1, done
    assert not (target.parent / "started").exists()
    assert_same_tree(target, before)


@MODES
def test_more_nodes_cost_no_more_each(mode):
    (few_lead, few_each, _), (many_lead, many_each, _) = measure(mode, 2), measure(mode, 8)
    assert many_lead / 8 + many_each <= few_lead / 2 + few_each


def test_steps_that_would_bypass_the_transaction_are_refused(login, slurm, target, workdir):
    (workdir / "programs").write_text("* touch ../started\n")
    job = login.sbatch(*flags(slurm, target, "shared"), script="""
        ! srun --multi-prog ../programs || exit
        ! srun --canny-txn=../other touch ../started || exit
        srun -N1 -n1 sh -c '! srun --overlap -n1 touch ../started && ! canny checkpoint'
        touch refused""")
    assert login.ending(job) == "COMPLETED", login.log(job)
    assert names(target) == ["refused"] and not (workdir / "started").exists()


def test_a_step_that_is_cut_short_holds_the_job(login, slurm, target):
    job = login.sbatch(*flags(slurm, target, "per-node"), script=f"""
        srun bash -c 'trap "exit 0" TERM; touch {target}/part.$SLURM_PROCID; kill -TERM $PPID; sleep 5 & wait'""")
    assert login.ending(job) == "FAILED", login.log(job)
    assert [each["state"] for each in listed(login.user, target)] == ["held"]


def test_an_acl_that_the_job_gives_the_shared_target_is_kept(login, slurm, target):
    target.chmod(0o700)
    login.run("srun", *flags(slurm, target, "shared"), "setfacl", "-m", "u:bob:rwx", target)
    assert {"user:bob:rwx", "group::---"} <= set(login.run("getfacl", target).stdout.split())
