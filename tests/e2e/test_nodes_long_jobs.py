"""What a long job on two nodes needs: checkpoints, direct files, --continue, and a clean end after an abort."""
import re
import shlex
import shutil

import pytest

from support import PROJECT, assert_same_tree, litter, names, wait_until
from support.nodes import MODES, MPI, build_ranks, erase_node_scratch, flags, own_client_on_n2
from support.transactions import listed

OLD_TREE = """mkdir old old/dir; for f in kept grown edited replaced moved gone linked dir/f; do seq 9 >old/$f; done
              ln old/linked old/twin"""
# The script stays in a new directory and keeps a file open, through all checkpoints.
ROUNDS = ["""mkdir -p run/ro; cd run; exec 3>open; echo 1 >&3; echo x >ro/f; chmod 555 ro; ln -s open link
             on_n2 'seq 300000 >large; echo 1 >gone; echo 1 >state; ln state hard; cd ../old
                    echo more >>grown; echo new >t; mv t replaced; mv moved dir/; rm gone; echo 1 >twin'""",
          """echo 2 >&3; chmod 600 open
             on_n2 'seq 9 >>large; rm gone; echo 2 >state; truncate -s 3M sparse; cd ../old
                    echo more >>grown; printf X | dd of=edited conv=notrunc; mv dir ../run/dir'""",
          """echo 3 >&3; ln -sfn large link; on_n2 'seq 9 >>large; echo 3 >state; echo x >>sparse; rm dir/f'"""]


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


def exit_status(login, job):
    login.ending(job)
    return int(login.record(job)["ExitCode"].partition(":")[0])


def texts(directory):
    return {name: (directory / name).read_text() for name in names(directory)
            if ".canny-" not in name and (directory / name).is_file()}


@pytest.mark.parametrize("mode, status", [long("shared", 0), ("shared", 3), long("per-node", 3)])
def test_a_script_goes_on_after_checkpoints_and_a_rollback_returns_to_the_last(login, slurm, alice, target, workdir,
                                                                               mode, status):
    plain = alice.mkdir(workdir / "plain")
    for directory in (plain, target):
        alice.sh(OLD_TREE, cwd=directory)
    kept = (target / "old/kept").stat()
    alice.sh("\n".join(["on_n2() { sh -ec \"$1\"; }", *ROUNDS[:2 if status else 3]]), cwd=plain)
    job = login.sbatch(*flags(slurm, target, mode), script="\n".join([
        "on_n2() { srun -N1 -n1 -w n2 sh -ec \"$1\"; }", "\ncanny checkpoint\n".join(ROUNDS), f"exit {status}"]))
    assert exit_status(login, job) == status, login.log(job)
    assert_same_tree(target, plain)
    assert (target / "old/kept").stat().st_ctime_ns == kept.st_ctime_ns and litter(target) == []


def test_a_step_sees_a_checkpoint_through_its_own_clients_cache(login, slurm, alice, gluster, gluster_volume):
    out = alice.mkdir(gluster[0] / "out")
    alice.sh("echo 0 >grown", cwd=out)
    with own_client_on_n2(slurm, gluster_volume):
        job = login.sbatch(*flags(slurm, out, "per-node"), script=f"""
            append() {{ srun -N1 -n1 -w n2 sh -ec "cat {out}/grown; echo $1 >>{out}/grown"; }}
            append 1; canny checkpoint; append 2""")
        assert login.ending(job) == "COMPLETED", login.log(job)
    assert (out / "grown").read_text() == "0\n1\n2\n"


def test_a_shared_job_goes_on_after_a_checkpoint_that_is_refused(login, slurm, alice, target, workdir):
    alice.sh("mkdir ../reads; echo input >../reads/r", cwd=target)
    job = login.sbatch(*flags(slurm, target, "shared"), "--canny-stage-in=../reads:in/reads", script="""
        srun sh -c 'cp in/reads/r mine.$SLURM_PROCID'; chmod 0 mine.0
        ! canny checkpoint || exit; chmod 644 mine.0
        touch ../ready-$SLURM_JOB_ID; until [ -e ../taken ]; do sleep 0.05; done
        ! canny checkpoint || exit
        srun sh -c 'echo more >>mine.$SLURM_PROCID'; mv mine.1 moved; canny checkpoint; touch lost; exit 3""")
    login.await_ready(job)
    alice.sh("echo theirs >mine.1; touch ../taken", cwd=target)
    assert exit_status(login, job) == 3, login.log(job)
    assert texts(target) == {"mine.0": "input\nmore\n", "moved": "input\nmore\n", "mine.1": "theirs\n"}
    assert names(target) == ["mine.0", "mine.1", "moved"]


@pytest.mark.parametrize("mode, status", [long("shared", 0), ("shared", 3), ("per-node", 0), long("per-node", 3)])
def test_direct_files_of_all_nodes_grow_in_view_and_outlast_a_rollback(login, slurm, alice, target, workdir, mode,
                                                                       status):
    alice.sh("echo old | tee all.log rotated.log >removed.log", cwd=target)
    job = login.sbatch(*flags(slurm, target, mode), "--canny-direct=*.log", script=f"""
        mkdir logs; echo early >logs/result; ls . logs
        srun sh -ec 'n=$SLURM_PROCID; mkdir -p logs/$n own; echo rank >>all.log
                     echo $n | tee logs/$n/deep.log logs/$n.log own/$n.log logs/$n/result
                     [ $n = 0 ] || {{ rm removed.log; mv rotated.log rotated.1; }}
                     until [ -e ../seen ]; do sleep 0.05; done'
        [ "$(cat logs/*.log logs/*/*.log own/*.log rotated.1 | xargs)" = "0 1 0 1 0 1 old" ]; [ ! -e removed.log ]
        srun sh -c 'echo again >>logs/$SLURM_PROCID.log'
        echo last >last.log; exit {status}""")
    direct = {"all.log": "old\nrank\nrank\n", "rotated.1": "old\n", **{
        form.format(n): f"{n}\n" for n in (0, 1) for form in ("logs/{}/deep.log", "logs/{}.log", "own/{}.log")}}

    def are_visible():
        try:
            return texts(target) == direct
        except FileNotFoundError:
            return False
    wait_until(are_visible, 60, "the direct files")
    (workdir / "seen").touch()
    assert exit_status(login, job) == status, login.log(job)
    results = {} if status else {"logs/result": "early\n", "logs/0/result": "0\n", "logs/1/result": "1\n"}
    assert texts(target) == {**direct, **results, "logs/0.log": "0\nagain\n", "logs/1.log": "1\nagain\n",
                             "last.log": "last\n"}, login.log(job)
    assert litter(target) == [] and "unchanged" not in login.log(job)
    assert (target / "all.log").stat().st_nlink == 1


@pytest.mark.long
@MODES
def test_a_direct_file_stays_direct_through_a_checkpoint(login, slurm, target, mode):
    job = login.sbatch(*flags(slurm, target, mode), "--canny-direct=*.log", script="""
        mkdir d; exec 3>d/script.log; step() { srun sh -c "echo $1 | tee -a d/\\$SLURM_PROCID.log >d/\\$SLURM_PROCID"; }
        step 1; canny checkpoint; step 2; echo end >&3; exit 3""")
    assert exit_status(login, job) == 3, login.log(job)
    assert texts(target) == {"d/0": "1\n", "d/1": "1\n", "d/0.log": "1\n2\n", "d/1.log": "1\n2\n",
                             "d/script.log": "end\n"}


@pytest.mark.parametrize("mode, middle", [long("shared", ":"), ("shared", "canny checkpoint"), ("per-node", ":"),
                                          long("per-node", "canny checkpoint")])
def test_a_job_can_clear_the_directories_of_its_direct_files(login, slurm, alice, target, mode, middle):
    alice.sh("mkdir -p again/deep gone; touch again/result again/deep/0.log again/old.log gone/a.log", cwd=target)
    job = login.sbatch(*flags(slurm, target, mode), "--canny-direct=*.log", script=f"""
        rm -r again; mkdir -p other again/deep; srun -N1 -n1 -w n2 rm -r gone
        srun sh -c 'echo new | tee again/deep/$SLURM_PROCID.log >again/$SLURM_PROCID'
        {middle}""")
    assert login.ending(job) == "COMPLETED", login.log(job)
    assert texts(target) == {f"again/{name}": "new\n" for name in ("0", "1", "deep/0.log", "deep/1.log")}
    assert not (target / "gone").exists() and litter(target) == []


@pytest.mark.parametrize("mode, status", [("shared", 0), long("shared", 3), long("per-node", 0), ("per-node", 3)])
def test_the_directory_of_a_direct_file_is_as_closed_as_the_jobs(login, slurm, alice, target, workdir, mode, status):
    work = """mkdir -m700 acl; setfacl -m u:bob:rx acl; mkdir early group late gone; chmod 700 early
              chgrp project group; touch acl/a.log early/a.log group/a.log late/a.log gone/a.log"""
    job = login.sbatch(*flags(slurm, target, mode), "--canny-direct=*.log", script=f"""
        srun -N1 -n1 -w n2 sh -ec '{work}'; until [ -e ../seen ]; do sleep 0.05; done
        chgrp project late; rm -r gone; exit {status}""")
    wait_until(lambda: len([*target.glob("[a-z]*/a.log")]) == 5, 60, "the direct files")
    access = alice.sh("getfacl acl early; stat -c %G group", cwd=target).stdout
    (workdir / "seen").touch()
    assert exit_status(login, job) == status, login.log(job)
    assert access.count("group::---") == access.count("other::---") == 2 and access.endswith("project\n")
    if status == 0:
        plain = alice.mkdir(workdir / "plain")
        alice.sh(f"{work}; chgrp project late; rm -r gone", cwd=plain)
        assert alice.sh("getfacl *", cwd=target).stdout == alice.sh("getfacl *", cwd=plain).stdout


def test_a_direct_file_that_is_replaced_again_and_again_ends_as_its_last_version(login, slurm, target, workdir):
    """The survey that first finds the file is out of date when canny links it, and no survey can list `closed`."""
    (workdir / "replace").write_text("""import itertools, os
for count in itertools.count():
    with open("next", "w") as file:
        file.write(f"{count}\\n")
    os.rename("next", "status.log")
    if os.path.exists("../seen"):
        break""")
    job = login.sbatch(*flags(slurm, target, "shared"), "--canny-direct=*.log", script="""
        mkdir -m0 closed; python3 ../replace; echo last >next; mv next status.log; exit 3""")
    wait_until((target / "status.log").exists, 60, "the direct file")
    (workdir / "seen").touch()
    assert exit_status(login, job) == 3, login.log(job)
    assert texts(target) == {"status.log": "last\n"}


@pytest.mark.parametrize("mode, launcher, first", [
    ("shared", "srun", 0), ("per-node", "srun", 0), long("per-node", "srun", 1), long("per-node", "sbatch", 0),
    ("per-node", "sbatch", 1)])
def test_a_node_can_write_in_directories_that_another_has_made_for_a_direct_file(login, slurm, target, mode, launcher,
                                                                                 first):
    task = f"""[ $SLURM_PROCID = {first} ] || until [ -e ../made ]; do sleep 0.02; done
               mkdir -p d/e d/own.$SLURM_PROCID; echo rank >>d/e/all.log; touch ../made
               echo $SLURM_PROCID | tee d/$SLURM_PROCID d/own.$SLURM_PROCID/f >d/e/$SLURM_PROCID"""
    options = *flags(slurm, target, mode), "--canny-direct=*.log"
    if launcher == "srun":
        login.srun(*options, script=task)
    else:
        job = login.sbatch(*options, script=f"[ ! -e d ]; srun sh -ec '{task}'; cat d/0 d/1 d/e/0 d/e/1 d/e/*.log")
        assert login.ending(job) == "COMPLETED", login.log(job)
    assert texts(target) == {"d/e/all.log": "rank\nrank\n",
                             **{form.format(n): f"{n}\n" for n in (0, 1) for form in ("d/{}", "d/e/{}", "d/own.{}/f")}}
    assert litter(target) == []


@pytest.mark.parametrize("order", [long("0 1 2"), "2 0 1"])
def test_steps_in_the_background_share_the_directories_of_direct_files(login, slurm, target, order):
    """Each step starts when the one before it has written, and they end in the given order."""
    job = login.sbatch(*flags(slurm, target, "per-node"), "--canny-direct=*.log", script=f"""
        for n in 0 1 2; do
            srun --overlap -N1 -n1 sh -ec "mkdir -p d/$((n / 2)); echo $n >>d/all.log; echo $n >d/$((n / 2))/$n.log
                echo $n | tee d/f$n >d/$((n / 2))/f$n; touch ../wrote.$n; until [ -e ../end.$n ]; do sleep 0.02; done" &
            steps[n]=$!; until [ -e ../wrote.$n ]; do sleep 0.02; done; mkdir -p d/0
        done
        for n in {order}; do touch ../end.$n; wait ${{steps[n]}}; done; cat d/*/*.log >summary""")
    assert login.ending(job) == "COMPLETED", login.log(job)
    assert texts(target) == {"d/all.log": "0\n1\n2\n", "summary": "0\n1\n2\n", **{
        name: f"{n}\n" for n in range(3) for name in (f"d/f{n}", f"d/{n // 2}/f{n}", f"d/{n // 2}/{n}.log")}}
    assert litter(target) == []


@pytest.fixture(scope="module")
def ranks():
    return build_ranks()


@pytest.mark.parametrize("mode, launcher", [("shared", "srun"), ("per-node", "salloc -N2 -n4 srun"),
                                            ("view", "srun")])
def test_an_abort_rolls_back_an_srun_outside_a_script(login, slurm, target, ranks, mode, launcher):
    done = login.run(*launcher.split(), *flags(slurm, target, mode), f"-N{1 if mode == 'view' else 2}", "-n4",
                     "--mpi=pmi2", ranks, target, mode, "3", "abort", env=MPI, status=None)
    assert done.status != 0 and "rolled back" in done.stderr, done
    assert names(target) == [] and listed(login.user, target) == []
    erase_node_scratch(slurm)


def test_an_abort_keeps_the_output_if_failures_are_held(login, slurm, target, workdir, ranks):
    login.run("srun", *flags(slurm, target, "shared"), "--canny-on-failure=hold", "-n4", "--mpi=pmi2", ranks, target,
              "shared", "3", "abort", env=MPI, status=None)
    [kept] = listed(login.user, target)
    assert kept["state"] == "stalled"
    login.canny("export", kept["id"], workdir / "exported")
    assert (workdir / "exported/rank.3.incomplete").read_text() == "3 of 4 on n2\n"
    erase_node_scratch(slurm)


@pytest.mark.long
@MODES
def test_kill_on_bad_exit_rolls_back(login, slurm, target, mode):
    done = login.srun(*flags(slurm, target, mode), "--kill-on-bad-exit", "-n4", status=None,
                      script="touch $SLURM_PROCID; [ $SLURM_PROCID != 3 ]; sleep 300")
    assert done.status != 0 and "rolled back" in done.stderr and names(target) == [], done
    erase_node_scratch(slurm)


@pytest.mark.parametrize("mode", [long("shared"), "per-node"])
def test_every_node_of_an_srun_sees_what_continue_has_published(login, slurm, gluster, gluster_volume, workdir, mode):
    out = gluster[0] / "out"
    command = ["srun", *flags(slurm, out, mode), "--canny-continue", "bash", "-ec", f"""
        cd {out}; [ ! -e {workdir}/again ] || {{ cat $((1 - SLURM_PROCID)) >copy.$SLURM_PROCID; exit; }}
        echo $SLURM_PROCID >$SLURM_PROCID; echo $SLURM_JOB_ID >{workdir}/wrote.$SLURM_PROCID; exec sleep 300"""]
    with own_client_on_n2(slurm, gluster_volume):
        first = login.user.start(*command)
        wait_until(lambda: [bool(each.read_text()) for each in workdir.glob("wrote.*")] == [True] * 2, 60, "both tasks")
        login.run("scancel", "--signal=TERM", (workdir / "wrote.0").read_text().strip())
        first.wait(None, timeout=60)
        (workdir / "again").touch()
        assert login.run(*command).stderr.count("continuing from") == 1
    assert texts(out) == {"0": "0\n", "1": "1\n", "copy.0": "1\n", "copy.1": "0\n"}


@pytest.mark.long
def test_the_other_nodes_wait_while_the_first_waits_for_its_parent(login, slurm, target, workdir):
    step = shlex.join(["srun", *flags(slurm, target, "per-node"), "--canny-node-timeout=3s",
                       "sh", "-c", "cp result $SLURM_PROCID"])
    job = login.canny("run", "--", "sh", "-c", 'sbatch --parsable -N2 -o "$1" --wrap "$0"; sleep 12; echo x >result',
                      step, login.logs / "%j.log").stdout.strip()
    assert login.ending(job) == "COMPLETED", login.log(job)
    assert names(target) == ["0", "1", "result"]


class Recipe:
    """examples/mpi.sbatch, with a simulation that runs until it is interrupted."""

    def __init__(self, login, directory):
        self.login, self.directory = login, directory
        shutil.copy(build_ranks("restarting_ranks"), directory / "simulate")
        shutil.copy(PROJECT / "examples/mpi.sbatch", directory)
        (directory / "last-frame").write_text("1000000")

    def submit(self, *options):
        return self.login.run("sbatch", "--parsable", "-o", "log", "--open-mode=append", *options, "mpi.sbatch",
                              env={**MPI, "SLURM_MPI_TYPE": "pmi2"}).stdout.strip()

    def end_soon(self):
        """The next run then adds at least one frame. Call this while no job runs."""
        [held] = listed(self.login.user, self.directory / "results")
        self.login.canny("export", held["id"], "exported")
        self.last = int((self.directory / "exported/trajectory").read_text().split()[-3]) + 1
        (self.directory / "last-frame").write_text(str(self.last))

    def assert_every_frame_once(self, runs):
        log = (self.directory / "log").read_text()
        starts = [int(frame) for frame in re.findall(r"starting after frame (\d+)", log)]
        assert len(starts) == runs and starts == sorted(set(starts)), log
        assert (self.directory / "results/trajectory").read_text() == "".join(
            f"frame {frame} sum {6 * frame}\n" for frame in range(1, self.last + 1))
        assert litter(self.directory) == []


def test_the_mpi_recipe_runs_through_requeues(login, target):
    recipe = Recipe(login, target)
    job = recipe.submit()
    for is_last in (False, True):
        wait_until((target / "ready").exists, 60, "a checkpoint")
        login.run("scontrol", "requeuehold", job)
        wait_until(lambda: login.record(job)["JobState"] == "PENDING", 60, "the requeue")
        (target / "ready").unlink()
        if is_last:
            recipe.end_soon()
        login.run("scontrol", "release", job)
        login.run("scontrol", "update", f"JobId={job}", "StartTime=now", status=None)
    assert login.ending(job) == "COMPLETED", (target / "log").read_text()
    recipe.assert_every_frame_once(runs=3)


@pytest.mark.long
def test_the_mpi_recipe_runs_through_three_time_limits(login, target):
    recipe = Recipe(login, target)
    for job in [recipe.submit("--time=1") for _ in range(3)]:
        assert login.ending(job, timeout=180) == "TIMEOUT"
    recipe.end_soon()
    assert login.ending(recipe.submit()) == "COMPLETED", (target / "log").read_text()
    recipe.assert_every_frame_once(runs=4)
