"""--canny-txn on a real Slurm: what a transaction covers, and what the options do."""
import os
import re
import signal

import pytest

from support import names, wait_until
from support.terminal import Terminal
from support.transactions import listed

IS_IN_VIEW = 'test "$(stat -f -c %t .)" = 65735546'  # This is the number of FUSE.


@pytest.mark.parametrize("program", ["srun", "sbatch"])
def test_every_option_of_run_has_a_twin_in_the_help(login, program):
    options = set(re.findall(r"^ +(?:-\w, )?--([a-z-]+)", login.canny("run", "--help").stdout, re.M))
    twins = set(re.findall(r"--canny-([a-z-]+)", login.run(program, "--help").stdout))
    assert {"on-failure", "retries", "temp"} < options
    assert twins == options - {"help"} | {"txn"}


@pytest.mark.parametrize("status, left", [(0, ["result"]), (3, [])])
def test_srun_publishes_only_a_success(login, target, status, left, assert_clean):
    done = login.srun("--canny-txn", script=f"cat >result; cat result; exit {status}", stdin="in\n", status=status)
    assert done.stdout == "in\n"
    assert names(target) == left
    assert_clean(target)


@pytest.mark.parametrize("status, state, left", [(0, "COMPLETED", ["out", "out/result"]), (3, "FAILED", [])])
def test_a_directive_names_a_missing_target(login, target, status, state, left, assert_clean):
    job = login.sbatch(script=f'#SBATCH --canny-txn=out\necho x >"$CANNY_OUT/result"; exit {status}')
    assert login.ending(job) == state
    assert login.record(job)["ExitCode"] == f"{status}:0"
    assert names(target) == left
    assert_clean(target)


def test_a_job_that_does_not_ask_is_untouched(login):
    done = login.srun(script="env; ps -o comm= $PPID; grep -F fuse.canny /proc/mounts || true")
    assert "CANNY" not in done.stdout and done.stdout.endswith("\nslurmstepd\n")


def test_arguments_and_names_arrive_unchanged(login, target):
    words = ["--mu", "--export-file", "a b", "", "%_", "--", "--quiet", "new\nline"]
    done = login.run("srun", "--canny-txn=100% a b", "printf", "[%s]", *words)
    assert done.stdout == "".join(f"[{word}]" for word in words)
    assert names(target) == ["100% a b"]


def test_the_log_in_the_target_grows_live_and_survives_a_rollback(login, target, workdir):
    job = login.sbatch("--canny-txn", "-o", "job.out",
                       script="touch result; echo first; until [ -e ../go ]; do sleep 0.02; done; exit 1")
    wait_until(lambda: (target / "job.out").exists() and (target / "job.out").read_text() == "first\n")
    (workdir / "go").touch()
    assert login.ending(job) == "FAILED"
    assert names(target) == ["job.out"]
    assert "rolled back" in (target / "job.out").read_text()


def test_eight_tasks_share_one_transaction(login, target, assert_clean):
    script = 'echo $CANNY_TXN >$SLURM_PROCID; until [ "$(cat ? | wc -l)" = 8 ]; do sleep 0.05; done'
    login.srun("-N1", "-n8", "--canny-txn", script=script)
    assert names(target) == list("01234567")
    assert len({(target / name).read_text() for name in "01234567"}) == 1
    assert_clean(target)


@pytest.mark.parametrize("rank, flags", [(0, []), (5, []), (5, ["--kill-on-bad-exit"])])
def test_one_failed_task_rolls_all_back(login, target, rank, flags, assert_clean):
    done = login.srun("-N1", "-n8", "--canny-txn", *flags, status=None,
                      script=f"touch $SLURM_PROCID; [ $SLURM_PROCID != {rank} ] || exit 4")
    assert done.status != 0 and f"task {rank} failed with status 4" in done.stderr
    assert names(target) == []
    assert_clean(target)


def test_tasks_that_wait_for_a_failed_one_are_ended(login, target, assert_clean):
    done = login.srun("-N1", "-n2", "--canny-txn", script="touch f; [ $SLURM_PROCID = 0 ] || exit 4; sleep 300",
                      status=None)
    assert done.status != 0 and "task 1 failed" in done.stderr
    assert_clean(target)


@pytest.mark.parametrize("status, left", [(0, ["d", "d/0", "d/1", "d/bare", "d/own"]), (1, [])])
def test_the_steps_of_a_script_share_its_transaction(login, target, status, left, assert_clean):
    job = login.sbatch("--canny-txn", "-N1", "-n2", script=f"""
        mkdir d; cd d
        srun sh -c 'touch $SLURM_PROCID'
        srun -n1 --export=NONE /usr/bin/touch bare
        srun --canny-txn touch own
        ls; exit {status}""")
    login.ending(job)
    assert "0\n1\nbare\nown\n" in login.log(job)
    assert names(target) == left
    assert_clean(target)


def test_a_step_starts_where_it_was_told_to(login, target):
    job = login.sbatch("--canny-txn", "--canny-quiet", script="""
        srun pwd; echo quiet
        mkdir d; cp /bin/pwd d/built
        srun -D d ./built; srun -QDd pwd; srun --chdir=$PWD/d pwd; srun --chd d pwd; srun -D /usr pwd; srun -D /tmp pwd
        cd d; srun echo -D /usr; env -i SLURM_CONF=$SLURM_CONF SLURM_JOB_ID=$SLURM_JOB_ID /bin/srun ./built""")
    assert login.ending(job) == "COMPLETED"
    assert login.log(job).startswith(f"{target}\nquiet\n")
    printed = [line for line in login.log(job).splitlines()[2:] if "couldn't chdir" not in line]
    assert printed == [f"{target}/d"] * 4 + ["/usr", "/tmp", "-D /usr", f"{target}/d"]


def test_a_step_with_another_target_is_a_transaction_of_its_own(login, target, workdir, assert_clean):
    job = login.sbatch("--canny-txn", "-N1", "-n4", script="""
        srun --canny-txn=../other sh -c 'touch $SLURM_PROCID ../other/$SLURM_PROCID'; ls 3; exit 9""")
    assert (login.ending(job), login.record(job)["ExitCode"]) == ("FAILED", "9:0")
    assert names(target) == [] and names(workdir / "other") == list("0123")
    assert_clean(workdir)


def test_a_job_on_gluster_reads_back_from_the_other_client(login, gluster, assert_clean):
    job = login.sbatch("--canny-txn", "-N1", "-n2", script="srun sh -c 'seq 3 >$SLURM_PROCID'", cwd=gluster[0])
    assert login.ending(job) == "COMPLETED"
    assert [(gluster[1] / rank).read_text() for rank in "01"] == ["1\n2\n3\n"] * 2
    assert_clean(gluster[1])


def test_the_steps_of_an_allocation_are_transactions_of_their_own(login, target):
    login.run("salloc", "sh", "-c", "srun --canny-txn touch kept; ! srun --canny-txn sh -c 'touch lost; false'")
    assert names(target) == ["kept"]


@pytest.mark.parametrize("export", ["NONE", "HOME,TMPDIR"])
def test_export_does_not_switch_it_off(login, target, export):
    job = login.sbatch("--canny-txn", "--canny-direct=log", f"--export={export}", script="touch result log; exit 1")
    login.run("srun", "--canny-txn", f"--export={export}", "/bin/sh", "-c", ": >other; exit 1", status=1)
    assert login.ending(job) == "FAILED"
    assert names(target) == ["log"]


def test_a_nested_sbatch_does_not_inherit_it(login, target, workdir):
    outer = login.sbatch("--canny-txn", "--canny-on-failure=commit", script=f"""
        sbatch --parsable -o {login.logs}/%j.log --wrap 'env; touch plain; exit 1' >../plain
        sbatch --parsable -o {login.logs}/%j.log --canny-txn --wrap 'touch asked; exit 1' >../asked""")
    assert login.ending(outer) == "COMPLETED"
    plain, asked = ((workdir / name).read_text().strip() for name in ("plain", "asked"))
    assert [login.ending(plain), login.ending(asked)] == ["FAILED", "FAILED"]
    assert "CANNY" not in login.log(plain)
    assert names(target) == ["plain"]


def test_each_task_of_an_array_is_a_transaction(login, target, assert_clean):
    job = login.sbatch("--canny-txn", "--array=1-4",
                       script="mkdir -p out; touch out/$SLURM_ARRAY_TASK_ID; [ $SLURM_ARRAY_TASK_ID != 2 ]")
    wait_until(lambda: not login.queue())
    assert [login.ending(f"{job}_{task}") for task in "1234"] == ["COMPLETED", "FAILED", "COMPLETED", "COMPLETED"]
    assert names(target) == ["out", "out/1", "out/3", "out/4"]
    assert_clean(target)


@pytest.mark.parametrize("status", [0, 1])
def test_an_interactive_shell_keeps_its_terminal(login, target, status, assert_clean):
    with Terminal(login.user, "srun", "--pty", "--canny-txn", "bash", "--norc") as terminal:
        terminal.wait_for("$ ")
        terminal.type("touch typed; test -t 0 && sh -c 'echo $((6 * 7)); exec sleep 300'\n")
        terminal.wait_for("42\r")
        terminal.type("\x03")
        terminal.wait_for("^C")
        terminal.type(f"exit {status}\n")
        terminal.process.wait(status)
    if status != 0:
        assert not (target / "typed").exists()
        login.canny("commit", listed(login.user)[0]["id"])
    assert names(target) == ["typed"]
    assert_clean(target)


@pytest.mark.parametrize("status, outcome", [(0, "held as"), (1, "rolled back")])
def test_ctrl_c_at_srun_publishes_nothing(login, target, status, outcome):
    script = f"trap 'exit {status}' INT; touch result; echo waiting; while :; do sleep 0.1; done"
    srun = login.user.start("srun", "--canny-txn", "--disable-status", "bash", "-c", script).wait_for("waiting")
    os.killpg(srun.pid, signal.SIGINT)
    srun.wait_for(outcome)
    assert not (target / "result").exists()


def test_the_twins_of_direct_temp_and_checkpoint_on(login, target, assert_clean):
    login.srun("--canny-txn", "--canny-direct=*.log", "--canny-direct=*.err", "--canny-temp=*.tmp",
               "--canny-checkpoint-on=*.cpt", status=1,
               script="touch early a.tmp; echo 1 >state.cpt; touch late a.log a.err; exit 1")
    assert names(target) == ["a.err", "a.log", "early", "state.cpt"]
    assert_clean(target)


def test_a_step_can_ask_for_a_checkpoint(login, target):
    job = login.sbatch("--canny-txn", script="touch early; srun canny checkpoint; touch late; exit 1")
    assert login.ending(job) == "FAILED"
    assert names(target) == ["early"]


def test_the_twin_of_side_capture(login, target, assert_clean):
    script = f'{IS_IN_VIEW}; [ "$PWD" = "$CANNY_OUT" -a "$PWD" != {target} ]; touch $SLURM_PROCID'
    login.srun("-N1", "-n2", "--canny-txn", "--canny-capture=side", script=script)
    assert names(target) == ["0", "1"]
    assert_clean(target)


def test_groups_and_owners_are_the_real_ones(login, target, bob):
    bob.mkdir(target / "bobs")
    assert login.srun("--canny-txn", script="touch f; chgrp project f; stat -c %U bobs").stdout == "bob\n"
    assert (target / "f").group() == "project"


@pytest.mark.parametrize("command, complaint", [
    (["salloc", "--canny-txn"], "srun --pty --canny-txn"),
    (["srun", "--canny-txn", "-w", "n1", ":", "-w", "n2"], "heterogeneous"),
    (["srun", "--canny-retries=1"], "need --canny-txn"),
    (["srun", "--canny-txn", "--canny-on-failure=maybe"], "commit|hold|rollback"),
    (["srun", "--canny-txn", "--canny-retries=1", "-N1", "-n2"], "sbatch --canny-txn"),
    (["srun", "--canny-txn", "--canny-scratch=/nonexistent", "-N1", "-n2"], "/nonexistent"),
    (["srun", "--canny-txn=/etc"], "Permission denied"),
    (["srun", "--canny-txn", "--multi-prog"], "--multi-prog"),
    (["sbatch", "--canny-txn", "--export-file=/dev/null"], "--export-file")])
def test_what_cannot_work_is_refused_before_it_starts(login, target, workdir, command, complaint, assert_clean):
    (workdir / "job").write_text("0 touch started\n" if "--multi-prog" in command else "#!/bin/sh\ntouch started\n")
    (workdir / "job").chmod(0o755)
    done = login.run(*command, workdir / "job", status=None)
    assert done.status != 0 and complaint in done.stderr
    assert os.listdir(target) == []
    assert_clean()


@pytest.mark.parametrize("between, command", [("", "sbatch ../job"), (" \t\n  # a note", "sbatch ../job"),
                                              ("", "sbatch <../job")])
def test_a_directive_that_would_drop_the_transaction_is_refused(login, workdir, between, command):
    (workdir / "job").write_text(f"#!/bin/sh\n#SBATCH --canny-txn\n{between}\n#SBATCH -n1 --export-file=/dev/null\n")
    assert "would drop --canny-txn" in login.sh(command, status=1).stderr


def test_a_script_on_two_nodes_fails_before_it_starts_if_the_target_is_too_large(login, target):
    login.sh("truncate -s 11G old")
    job = login.sbatch("--canny-txn", "-N2", script="touch ../started")
    assert login.ending(job) == "FAILED"
    assert "--canny-input=" in login.log(job) and not (target.parent / "started").exists()
