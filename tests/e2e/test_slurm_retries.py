"""Running a failed Slurm job again: --canny-retries and `canny resubmit`."""
from rig.slurm import Slurm
from support import names, wait_until
from support.cluster import Login, slurm_release


def test_only_the_failed_task_of_an_array_is_requeued_and_its_log_is_kept(login, target, assert_clean):
    """Task 3 has the array's own job id. Task 2 never succeeds."""
    job = login.sbatch("--canny-txn", "--canny-retries=1", "--array=1-3", "-o", "%a.out", script="""
        run=$SLURM_ARRAY_TASK_ID.${SLURM_RESTART_COUNT:-0}
        echo "run $run"; touch $run; [ $run = 1.0 -o $run = 3.1 ]""")
    wait_until(lambda: not login.queue(), 60)
    assert [login.ending(f"{job}_{task}") for task in "123"] == ["COMPLETED", "FAILED", "COMPLETED"]
    assert names(target) == ["1.0", "1.out", "2.out", "3.1", "3.out"]
    runs = [line for task in "123" for line in (target / f"{task}.out").read_text().splitlines() if line[:4] == "run "]
    assert runs == ["run 1.0", "run 2.0", "run 2.1", "run 3.0", "run 3.1"]
    assert_clean(target)


def test_a_job_that_may_not_be_requeued_ends_as_it_would_without_retries(login, target):
    job = login.sbatch("--canny-txn", "--canny-retries=1", "--canny-on-failure=commit", "--no-requeue",
                       script="touch result; exit 2")
    assert login.ending(job) == "FAILED"
    assert "--requeue" in login.log(job) and names(target) == ["result"]


def test_srun_retries_in_place(login, target, assert_clean):
    login.srun("--canny-txn=new", "--canny-retries=2",
               script="echo >>../count; touch new/$(wc -l <../count); [ -e new/3 ]")
    assert names(target) == ["new", "new/3"]
    assert_clean(target)


def test_resubmit_repeats_the_script_directory_and_options(login, alice, slurm, target, workdir, services):
    (workdir / "job.sh").write_text("""#!/bin/sh
#SBATCH --canny-on-failure=hold
echo "$1|$2|$SLURM_JOB_NAME|$SLURM_CPUS_PER_TASK|$TOKEN" >result; [ -e ../mended ]
""")
    job = login.run("sbatch", "--parsable", "--canny-txn", "-c3", "-o", login.logs / "%j.log",
                    "--export=ALL,TOKEN=hunter2", "../job.sh", "a b", "--c", env={"KEY": "hunter3"}).stdout.strip()
    assert login.ending(job) == "FAILED"
    login.run("grep", "-r", "hunter3", target, alice.home, status=1)
    login.run("grep", "-r", "hunter2", alice.home, *target.glob(".canny-*/"), status=1)

    (workdir / "job.sh").unlink()
    (workdir / "mended").touch()
    services.append(Slurm(slurm.plugstack.read_text()))
    forgetful = Login(alice, services[-1], workdir)
    again = forgetful.canny("resubmit", job, env={"TOKEN": "new"}).stdout.strip()
    assert forgetful.ending(again) == "COMPLETED"
    assert names(target) == ["result"]
    assert (target / "result").read_text() == "a b|--c|job.sh|3|new\n"


def test_resubmit_repeats_one_task_of_an_array(login, target, workdir):
    job = login.run("sbatch", "--parsable", "--canny-txn", "--array=1-2", "-o", "/dev/null", "--wrap",
                    "echo x >>$SLURM_ARRAY_TASK_ID; [ $SLURM_ARRAY_TASK_ID = 1 -o -e ../mended ]").stdout.strip()
    wait_until(lambda: not login.queue())
    assert "--force" in login.canny("resubmit", f"{job}_1", status=64).stderr
    (workdir / "mended").touch()
    login.canny("resubmit", f"{job}_2")
    wait_until(lambda: not login.queue())
    assert [(target / name).read_text() for name in names(target)] == ["x\n", "x\n"]


def test_resubmit_repeats_an_srun(login, target, workdir):
    done = login.srun("--canny-txn", "-N1", "-n2", script="echo $SLURM_JOB_ID; touch $SLURM_PROCID; [ -e ../mended ]",
                      status=1)
    (workdir / "mended").touch()
    login.canny("resubmit", done.stdout.split()[0], cwd=workdir)
    assert names(target) == ["0", "1"]


def test_resubmit_works_without_the_plugin(login, plugstack, target, workdir):
    plugstack(None)
    job = login.sbatch("-c3", script="canny run -- sh -c 'echo $SLURM_CPUS_PER_TASK >result; [ -e ../mended ]'")
    assert login.ending(job) == "FAILED"
    (workdir / "mended").touch()
    again = login.canny("resubmit", job, cwd=workdir).stdout.split()[-1]
    assert login.ending(again) == "COMPLETED"
    assert (target / "result").read_text() == "3\n"


def test_resubmit_keeps_the_arguments_and_directory_of_a_script_that_calls_exec(login, plugstack, target, workdir):
    plugstack(None)
    (workdir / "job.sh").write_text("""#!/bin/sh
        exec canny run --on-failure=hold -- sh -c 'printf "[%s]" "$@" >result; [ -e ../mended ]' sh "$@"
        """)
    job = login.run("sbatch", "--parsable", "-o/dev/null", "-D", target, "job.sh", "a b", "-c",
                    cwd=workdir).stdout.strip()
    assert login.ending(job) == "FAILED"
    (workdir / "mended").touch()
    arguments = []
    if (23, 2) <= slurm_release() < (25, 11):
        assert f"canny resubmit {job} -- ARGUMENT" in login.canny("resubmit", job, status=64).stderr
        arguments = ["--", "a b", "-c"]
    assert login.ending(login.canny("resubmit", job, *arguments).stdout.split()[-1]) == "COMPLETED"
    assert (target / "result").read_text() == "[a b][-c]"


def test_resubmit_keeps_a_transaction_that_it_cannot_repeat(alice, target):
    held = alice.job(target, "touch result", "--hold").stdout.strip()
    assert f"canny rollback {held}" in alice.canny("resubmit", held, status=64).stderr
    alice.canny("commit", held)
    assert names(target) == ["result"]
