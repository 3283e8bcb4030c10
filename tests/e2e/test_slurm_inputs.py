"""--canny-input and --canny-stage-in. test_slurm_site.py has the mounter's own checks."""
import shlex

import pytest

from support import names, wait_until
from support.nodes import MODES, flags, node_scratch
from support.transactions import listed


@pytest.mark.parametrize("capture", ["view", "local", "shared"])
def test_every_task_and_step_sees_the_inputs(login, root, slurm, workdir, capture, assert_clean):
    for user in login.user, root.on(slurm):
        home = user.mkdir(workdir / f"of-{user.name}")
        user.sh("mkdir -p out/in source; echo 1 >out/in/f; echo 2 >out/table; echo 3 >source/f", cwd=home)
        user.run("srun", "-N1", "-n2", f"--canny-txn={home}/out", f"--canny-capture={capture}",
                 "--canny-input=../out/in", "--canny-input=../out/table", "--canny-stage-in=.",
                 "--canny-stage-in=f:../out/a/b/ref", "bash", "-euc", """
            for path in . f ../out/{in,table,a/b/ref}; do [[ $(touch $path 2>&1) = *Read-only* ]]; done
            cat ../out/{in/f,table,a/b/ref} >../out/rank-$SLURM_PROCID""", cwd=home / "source")
        assert names(home / "out") == ["in", "in/f", "rank-0", "rank-1", "table"]
        assert (home / "out/rank-1").read_text() == "1\n2\n3\n"
        assert_clean(home / "out")


def test_a_scripts_steps_on_one_node_share_its_copy(login, target):
    login.sh("echo 1 >../source")
    job = login.sbatch("--canny-txn", "--canny-stage-in=../source:ref", script="srun cp ref result")
    assert login.ending(job) == "COMPLETED" and login.log(job).count("staged in") == 1 and names(target) == ["result"]


def test_an_input_on_a_file_system_that_root_mounted_with_fuse(login, slowfs):
    storage = slowfs(rtt_us=0, root_squash=True)
    login.sh("mkdir -m 700 out out/in; echo 1 >out/in/f", cwd=storage.mnt)
    done = login.srun("--canny-txn", "--canny-input=in", script="cat in/f; findmnt -no FSTYPE -T in",
                      cwd=storage.mnt / "out")
    assert done.stdout.startswith("1\n") and "canny" not in done.stdout


def test_a_retry_binds_again_and_a_failure_removes_the_new_target(login, target, assert_clean):
    login.sh("echo 1 >../source")
    done = login.srun("--canny-txn=new", "--canny-retries=1", "--canny-stage-in=../source",
                      "--canny-stage-in=../source:new/a/ref", script="cat new/a/ref; test ! -w ../source; exit 3",
                      status=3)
    assert done.stdout == "1\n1\n" and names(target) == []
    assert_clean()


@MODES
@pytest.mark.parametrize("program", ["srun", "sbatch"])
def test_each_node_has_a_copy_of_its_own(login, slurm, target, mode, program, assert_clean):
    login.sh("mkdir in; echo 1 >in/f; echo 2 >../source")
    options = [*flags(slurm, target, mode), "--canny-input=in", "--canny-stage-in=../source:a/b/ref"]
    task = f"""cd {target}; test ! -w in/f; stat -c%i a/b/ref >a/copy-$SLURM_PROCID
               cat in/f a/b/ref >a/rank-$SLURM_PROCID"""
    if program == "srun":
        login.srun(*options, script=task)
    else:
        job = login.sbatch(*options, script=f"""cd /; srun bash -euc {shlex.quote(task)}
                                                cd {target}; cat a/b/ref a/rank-1""")
        assert login.ending(job) == "COMPLETED" and "2\n1\n2\n" in login.log(job)
    assert names(target) == ["a", "a/copy-0", "a/copy-1", "a/rank-0", "a/rank-1", "in", "in/f"]
    assert (target / "a/rank-1").read_text() == "1\n2\n"
    assert (target / "a/copy-0").read_text() != (target / "a/copy-1").read_text() and node_scratch(slurm) == []
    assert_clean(target)


def test_a_step_may_rename_the_directory_of_an_input(login, slurm, target):
    login.sh("mkdir -p d/in; touch d/in/f")
    job = login.sbatch(*flags(slurm, target, "per-node"), "--canny-input=d/in", script="srun -N1 -n1 -wn2 mv d e")
    assert login.ending(job) == "COMPLETED" and f"on n2: the input {target}/d/in did not stay" in login.log(job)
    assert names(target) == ["e", "e/in", "e/in/f"]


def test_a_source_that_one_node_lacks_fails_the_whole_job(login, slurm, target, assert_clean):
    only_on_n1 = slurm.directory / "n1/scratch/source"
    only_on_n1.touch()
    try:
        done = login.srun(*flags(slurm, target, "per-node"), f"--canny-stage-in={slurm.scratch}/source:ref",
                          script="touch ran", status=None)
    finally:
        only_on_n1.unlink()
    assert done.status != 0 and "on n2" in done.stderr and "does not exist" in done.stderr and names(target) == []
    assert_clean(target)


def test_a_source_of_the_sites_is_refused_with_a_form_that_works(login, root, workdir, target):
    root.sh("mkdir site; echo 1 >site/genome")
    for source in "site", "site/genome":
        option = f"--canny-stage-in={workdir}/{source}"
        assert "may write to" in login.run("sbatch", "--canny-txn", option, "--wrap=true", status=None).stderr
        form = login.srun("--canny-txn", option, script="true", status=64).stderr.partition("read it there: ")[2]
        assert login.srun("--canny-txn", form.splitlines()[0], script="find . -type f | xargs cat").stdout == "1\n"
    assert names(target) == []


def test_the_submission_is_checked_as_far_as_this_host_can_tell(login):
    def submit(*options):
        return login.run("sbatch", "--test-only", "--canny-txn", *options, "--wrap=true", status=None)
    login.sh("mkdir in")
    for options, complaint in [(["--canny-input=typo"], "does not exist"), (["--canny-stage-in=in:%N"], "%N"),
                               (["--canny-input=in", "--canny-capture=side"], "side capture")]:
        assert (done := submit(*options)).status != 0 and complaint in done.stderr
    assert (done := submit("--canny-stage-in=/local/reference:ref")).status == 0 and "on its nodes" in done.stderr
    assert submit("--canny-input=part-%a").status == submit("--canny-input=later", "--hold").status == 0


def test_paths_take_patterns_and_a_resubmitted_job_stages_in_again(login, target):
    login.sh(f"echo old >{login.logs}/nightly")
    job = login.sbatch("--canny-txn", "-J", "nightly", script="""#SBATCH --canny-stage-in=~/%x:ref-$SLURM_JOB_NAME
        cp ref-nightly result; grep new result""")
    assert login.ending(job) == "FAILED"
    login.sh(f"echo new >{login.logs}/nightly")
    login.canny("resubmit", job)
    wait_until(lambda: not login.queue(), 60)
    assert names(target) == ["result"]


def test_the_mounters_refusal_of_an_input_says_what_works(login, root, target, assert_clean):
    login.sh("mkdir -p in/disk")
    root.run("mount", "-t", "tmpfs", "tmpfs", target / "in/disk")
    assert "mount below" in login.srun("--canny-txn", "--canny-input=in", script="true", status=74).stderr
    login.srun("--canny-txn", "--canny-stage-in=in", script="test -d in/disk")
    assert_clean(target)


def test_output_that_is_held_after_an_error_has_no_mount_point(login, target):
    """The job's parent is the process that watches it."""
    login.sh("echo 1 >../source")
    login.srun("--canny-txn", "--canny-capture=shared", "--canny-on-failure=hold", "--canny-stage-in=../source:ref",
               script="cp ref result; kill -KILL $PPID; sleep 60", status=74)
    login.canny("commit", listed(login.user, target)[0]["id"])
    assert names(target) == ["result"]
