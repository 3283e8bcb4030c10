"""When the NFS server or the target goes away, canny ends and the output can still be had."""
import signal

import pytest

from support.nfs import ON_NFS

pytestmark = ON_NFS

BEFORE = "mkdir d e; echo shipped-early >d/early"
AFTER = "for n in 1 2 3; do echo $n >d/$n; echo $n >e/$n; done; echo job ended"


def start_job(nfs, *flags):
    """Part of its output is on the server, and the rest is to be written."""
    job = nfs.alice.start_paused(nfs.mnt, BEFORE, AFTER, *flags)
    nfs.wait_until_shipped("shipped-early")
    return job


def whole_output(nfs):
    nfs.alice.sh(f"mkdir whole; cd whole; {BEFORE}; {AFTER}")
    return nfs.workdir / "whole"


def assert_commit_publishes_everything(nfs, job):
    assert f"canny commit {job.id}" in job.stderr
    assert [name for name in nfs.names(nfs.back) if not name.startswith(".canny-")] == []
    nfs.alice.canny("commit", job.id)
    nfs.assert_same_tree(nfs.back, whole_output(nfs))
    nfs.assert_clean()


@pytest.mark.parametrize("flags, number", [
    pytest.param([], signal.SIGINT, id="SIGINT"),
    pytest.param([], signal.SIGTERM, id="SIGTERM"),
    pytest.param(["--give-up-after", "5s"], None, id="give-up-after")])
def test_on_a_hard_mount_whose_server_is_gone_the_output_is_rescued(nfs, flags, number):
    rescue = nfs.workdir / "rescue"
    job = start_job(nfs, "--rescue", rescue, *flags)
    with nfs.outage():
        job.proceed().wait_for("job ended")
        if number:
            # While the job's process exists, the signal would be the job's.
            nfs.root.sh('while pgrep -f "^bash .*echo job[ ]ended"; do sleep 0.2; done; sleep 2')
            job.send_signal(number)
        job.wait(74, timeout=90)
    assert nfs.names(rescue)
    nfs.root.run("find", nfs.scratch, "-mindepth", "1", "-delete")
    assert_commit_publishes_everything(nfs, job)


@pytest.mark.parametrize("variant", ["soft"])
def test_on_a_soft_mount_whose_server_is_gone_the_output_is_kept(nfs):
    job = start_job(nfs, "--give-up-after", "5s")
    with nfs.outage():
        job.proceed().wait(74)
    assert_commit_publishes_everything(nfs, job)


def test_output_whose_target_was_deleted_can_be_exported_and_discarded(nfs):
    target = nfs.alice.mkdir(nfs.mnt / "target")
    job = nfs.alice.start_paused(target, BEFORE, AFTER, "--give-up-after", "5s")
    nfs.wait_until_shipped("shipped-early")
    # canny may still be adding a name while rm works.
    nfs.alice.sh("until rm -rf target; do :; done", cwd=nfs.mnt2)
    job.proceed().wait(74)
    nfs.alice.canny("export", job.id, "saved")
    # What had shipped went with the target, unless scratch still has it. All that came later must be there.
    saved, whole = nfs.snapshot(nfs.workdir / "saved"), nfs.snapshot(whole_output(nfs))
    if b"d/early" not in saved:
        del whole[b"d/early"]
    nfs.assert_same_tree(saved, whole)
    nfs.alice.canny("rollback", job.id)
    assert nfs.names(nfs.back) == []
    nfs.assert_clean()
