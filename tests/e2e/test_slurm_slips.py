"""Under partitions=, no mistake of the site's may fail a job that did not ask for a transaction."""
import contextlib
import subprocess
from pathlib import Path

import pytest

from support import names
from support.transactions import listed

NOTICE = "canny: running without a transaction: "
# The task is Slurm's own child, has none of canny's variables, and has no child that it did not start.
SCRIPT = """read -r children </proc/$$/task/$$/children || :
    [ -z "$children" ]; [ $$ = $SLURM_TASK_PID ]; if env | grep CANNY_; then exit 1; fi
    touch ran-${SLURM_JOB_ID}-$SLURM_PROCID; exit 3"""


@contextlib.contextmanager
def bound_on_node(slurm, source, place):
    subprocess.run([*slurm.on_node("n1"), "mount", "--bind", source, place], check=True)
    yield
    subprocess.run([*slurm.on_node("n1"), "umount", "--lazy", place], check=True)


def assert_jobs_run_plainly(login, directory, cause):
    __tracebackhide__ = True
    done = login.srun("-wn1", "-N1", "-n2", script=SCRIPT, status=3, cwd=directory)
    job = login.sbatch("-wn1", script=SCRIPT, cwd=directory)
    assert (login.ending(job), login.record(job)["ExitCode"]) == ("FAILED", "3:0"), login.log(job)
    for said in done.stderr, login.log(job):
        assert said.count(NOTICE) == 1 and cause in said
    assert [name[:4] for name in names(directory)] == ["ran-"] * 3


@pytest.mark.parametrize("text, cause", [
    ("scratch = ", "canny.toml"), ("[limits]\nworkers = 'many'", "workers"), ("[limits]\nenabled = false", "off"),
    ("scratch = '/no/such/disk'", "/no/such/disk")], ids=["syntax", "value", "disabled", "scratch"])
def test_a_slip_in_the_site_file(login, plugstack, site_file, target, text, cause):
    plugstack("partitions=p")
    site_file.write_text(text)
    assert_jobs_run_plainly(login, target, cause)
    assert login.srun("--canny-txn", script="true", status=None).status != 0


@pytest.mark.parametrize("program", ["/nonexistent", "/etc/passwd", "/bin/false"])
def test_a_program_that_does_not_run(login, plugstack, target, program):
    plugstack(f"partitions=p program={program}")
    assert_jobs_run_plainly(login, target, program)


def test_a_node_without_fuse(login, plugstack, slurm, target, assert_clean):
    plugstack("partitions=p")
    with bound_on_node(slurm, "/dev/null", "/dev/fuse"):
        assert_jobs_run_plainly(login, target, "put the view over")
    assert listed(login.user) == []
    assert_clean(target)


def test_a_directory_of_records_that_others_may_write_to(login, plugstack, slurm, target, workdir):
    plugstack("partitions=p")
    Path("/run/canny").mkdir(0o700, exist_ok=True)
    with bound_on_node(slurm, workdir, "/run/canny"):
        assert_jobs_run_plainly(login, target, "/run/canny")


def test_a_target_without_room_for_a_manifest(login, plugstack, root, target):
    plugstack("partitions=p")
    root.run("mount", "-t", "tmpfs", "-o", f"nr_inodes=1,mode=755,uid={login.user.uid}", "tmpfs", target)
    done = login.srun("-N1", "-n2", script="echo ran")
    assert done.stdout == "ran\nran\n" and NOTICE in done.stderr


def test_a_heterogeneous_job(login, plugstack):
    plugstack("partitions=p")
    done = login.run("srun", "-wn1", "echo", "ran", ":", "-wn2", "echo", "ran")
    assert done.stdout == "ran\nran\n"
