"""--canny-capture=local under the plugin. test_slurm_site.py has the mounter's own checks."""
from support import names
from support.cluster import TRAPS_TERM, bound_on_node
from support.transactions import listed, visible

LOCAL = ("--canny-txn", "--canny-capture=local")


def test_a_script_and_its_steps_write_beside_the_jobs_log(login, target, assert_clean):
    job = login.sbatch(*LOCAL, "-n2", "-N1", "-o", "log", script=f"""
        srun bash -c 'echo $SLURM_PROCID >rank-$SLURM_PROCID'; cat rank-0 rank-1 >{target}/both
        findmnt -no FSTYPE,OPTIONS {target}""")
    assert login.ending(job) == "COMPLETED"
    assert names(target) == ["both", "log", "rank-0", "rank-1"] and (target / "both").read_text() == "0\n1\n"
    mount = (target / "log").read_text().splitlines()[0]
    assert "fuse" not in mount and "nosuid,nodev" in mount
    assert_clean(target)


def test_the_node_needs_no_fuse(login, root, slurm, workdir, assert_clean):
    with bound_on_node(slurm, "/dev/null", "/dev/fuse"):
        for user in login.user, root.on(slurm):
            target = user.mkdir(workdir / f"of-{user.name}")
            user.run("srun", "-wn1", *LOCAL, "sh", "-ec", f"echo 1 >{target}/f; mountpoint -q {target}", cwd=target)
            assert names(target) == ["f"]
            assert_clean(target)


def test_a_cancelled_job_is_held_if_it_asks_for_that(login, target, assert_clean):
    job = login.await_ready(login.sbatch(*LOCAL, "--canny-on-failure=hold", script=TRAPS_TERM))
    login.run("scancel", job)
    assert login.ending(job) == "CANCELLED" and visible(target) == []
    login.canny("commit", listed(login.user, target)[0]["id"])
    assert (target / "result").read_text() == "partial\n"
    assert_clean(target)


def test_a_retry_starts_afresh_and_a_failure_removes_the_new_target(login, target, workdir, assert_clean):
    done = login.srun("--canny-txn=new", LOCAL[1], "--canny-retries=1", script="ls new; touch new/f; echo ran; exit 3",
                      status=3)
    assert done.stdout == "ran\nran\n" and names(target) == []
    assert_clean()


def test_the_tasks_of_an_srun_share_the_directory_and_its_redirected_output_does_not_count(login, target):
    login.sh(f"srun {' '.join(LOCAL)} -N1 -n2 bash -c 'echo $SLURM_PROCID >>f; echo said' >log")
    assert sorted((target / "f").read_text().split()) == ["0", "1"] and (target / "log").read_text() == "said\n" * 2


def test_what_cannot_work_is_refused(login, target, slowfs):
    assert "cannot span 2 nodes" in login.run("sbatch", *LOCAL, "-N2", "--wrap=true", status=None).stderr
    scratch = f"--canny-scratch={slowfs(rtt_us=0).mnt}"
    assert "binds nothing from a FUSE" in login.srun(*LOCAL, scratch, script="true", status=74).stderr


def test_a_script_starts_in_a_seeded_subdirectory(login, target, assert_clean):
    login.sh("mkdir d; echo old >d/f")
    job = login.sbatch(f"--canny-txn={target}", LOCAL[1], script="cp f g", cwd=target / "d")
    assert login.ending(job) == "COMPLETED" and (target / "d/g").read_text() == "old\n", login.log(job)
    assert_clean(target)
