"""--canny-target under the plugin."""
import pytest

from support import names, wait_until
from support.nodes import flags, own_client_on_n2
from support.transactions import listed, visible


@pytest.fixture
def other(alice, workdir):
    return alice.mkdir(workdir / "other")


@pytest.mark.parametrize("capture", ["view", "local"])
def test_a_script_and_its_tasks_write_to_all_targets(login, target, other, capture, assert_clean):
    job = login.sbatch("--canny-txn", f"--canny-capture={capture}", "-N1", "-n2", script=f"""
#SBATCH --canny-target={other}/job-%j
#SBATCH --canny-target=nested/deep
srun bash -c 'touch "$CANNY_OUT/a$SLURM_PROCID" "$CANNY_OUT_2/b$SLURM_PROCID"'; touch "$CANNY_OUT_3/c"
""")
    assert login.ending(job) == "COMPLETED", login.log(job)
    assert names(target) == ["a0", "a1", "nested", "nested/deep", "nested/deep/c"]
    assert names(other / f"job-{job}") == ["b0", "b1"]
    assert_clean(target, other)


def test_a_failing_task_rolls_back_all_targets(login, target, other, assert_clean):
    login.srun("--canny-txn", f"--canny-target={other}", f"--canny-target={other}-new", "-N1", "-n2", status=3,
               script='touch a "$CANNY_OUT_2/b" "$CANNY_OUT_3/c"; exit $((3 * SLURM_PROCID))')
    assert names(target) == names(other) == [] and not other.with_name("other-new").exists()
    assert_clean()


@pytest.mark.parametrize("in_script", [False, True])
def test_two_nodes_share_all_targets(login, slurm, alice, target, other, in_script, assert_clean):
    alice.sh(f"echo input >{other}/input")
    options = *flags(slurm, target, "shared"), "--canny-target=../other", "--canny-hold"
    task = 'cat "$CANNY_OUT_2/input" >a$SLURM_PROCID; touch "$CANNY_OUT_2/b$SLURM_PROCID"'
    if in_script:
        assert login.ending(login.sbatch(*options, script=f"srun bash -ec '{task}'")) == "COMPLETED"
    else:
        login.srun(*options, script=task)
    assert visible(target) == [] and visible(other) == ["input"]
    login.canny("commit", listed(login.user, other)[0]["id"])
    assert names(other) == ["b0", "b1", "input"] and (target / "a1").read_text() == "input\n"
    assert_clean(target, other)


def test_a_node_with_its_own_client_finds_a_new_second_target(login, slurm, target, gluster, gluster_volume):
    new = gluster[0] / "new/deep"
    with own_client_on_n2(slurm, gluster_volume):
        login.srun(*flags(slurm, target, "shared"), f"--canny-target={new}", script=f"touch {new}/$SLURM_PROCID")
    assert names(new) == ["0", "1"]


def test_a_job_that_is_submitted_from_inside_does_not_inherit_the_targets(login, other, workdir):
    login.srun("--canny-txn", f"--canny-target={other}",
               script=f"sbatch -o /dev/null -D / --wrap 'env >{workdir}/inherited'")
    wait_until(lambda: not login.queue())
    assert "SLURM_JOB_ID" in (text := (workdir / "inherited").read_text()) and "CANNY_OUT" not in text


def test_a_refusal_to_seed_suggests_nothing_that_the_plugin_would_refuse(login, root, slurm, target, other):
    root.sh("mkdir mounted ../reference; mount --bind ../reference mounted", cwd=other)
    refusal = login.srun("--canny-txn", "--canny-capture=shared", f"--canny-target={other}", script="true",
                         status=64).stderr
    assert "mounted is a mount point" in refusal and "--canny-input" not in refusal and "per-node" not in refusal


def test_resubmit_discards_and_repeats_all_targets(login, target, other, workdir):
    job = login.sbatch("--canny-txn", f"--canny-target={other}", "--canny-on-failure=hold",
                       script=f"echo x | tee -a a {other}/b; [ -e ../mended ]")
    assert login.ending(job) == "FAILED"
    (workdir / "mended").touch()
    login.canny("resubmit", job)
    wait_until(lambda: not login.queue())
    assert (target / "a").read_text() == (other / "b").read_text() == "x\n" and names(other) == ["b"]


def test_what_cannot_work_is_refused(login, root, slurm, target, other, workdir):
    def refusal(*options):
        return login.run("sbatch", *options, "--wrap=true", status=None).stderr
    closed = root.mkdir(workdir / "closed")
    assert "need --canny-txn" in refusal(f"--canny-target={other}")
    assert f"cannot write to {closed}" in refusal("--canny-txn", f"--canny-target={closed}")
    assert "--canny-capture=shared" in refusal(*flags(slurm, target, "per-node"), f"--canny-target={other}")
    assert "at most 16" in refusal("--canny-txn", *(f"--canny-target={other}/{n}" for n in range(16)))
    assert login.queue() == []
    # The mounter makes its checks for every target.
    sticky = root.mkdir(workdir / "sticky", mode=0o1777)
    assert "cannot put the view over" in login.srun("--canny-txn", f"--canny-target={sticky}", script="touch ran",
                                                    status=74).stderr
    assert names(target) == names(sticky) == []
