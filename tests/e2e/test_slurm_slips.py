"""Under partitions=, no mistake of the site's may fail a job that did not ask for a transaction."""
import subprocess
from pathlib import Path

import pytest

from rig.machine import new_directory
from support import names, require, wait_until
from support.cluster import bound_on_node
from support.transactions import listed

NOTICE = "canny: running without a transaction: "
# The task is Slurm's own child, has none of canny's variables, and has no child that it did not start.
SCRIPT = """read -r children </proc/$$/task/$$/children || :
    [ -z "$children" ]; [ $$ = $SLURM_TASK_PID ]; if env | grep CANNY_; then exit 1; fi
    touch ran-${SLURM_JOB_ID}-$SLURM_PROCID; exit 3"""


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


@pytest.fixture(scope="module")
def faulty_libfuse():
    """A library under which canny fails just after it has mounted the view."""
    require("cc")
    library = new_directory("faulty-libfuse") / "faulty.so"
    source = "".join(f"void* fuse_session_new{suffix}(void) {{ return 0; }}\n" for suffix in ("", "_versioned"))
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, "-xc", "-"], input=source, text=True, check=True)
    return library


def test_a_job_never_runs_under_a_view_that_has_no_server(login, plugstack, faulty_libfuse, target, workdir):
    plugstack("partitions=p")
    variables = {"LD_PRELOAD": faulty_libfuse,
                 "ASAN_OPTIONS": f"{login.user.env['ASAN_OPTIONS']} verify_asan_link_order=0"}
    script = f"echo started; touch {target}/$SLURM_PROCID"
    done = login.srun("-N1", "-n2", script=script, env=variables)
    assert NOTICE + "cannot start a FUSE session" in done.stderr and names(target) == ["0", "1"]

    (workdir / "fusermount3").symlink_to("/bin/false")
    variables["PATH"] = f"{workdir}:{login.user.env['PATH']}"
    done = login.srun("-N1", "-n2", script=script, env=variables, status=74)
    assert done.stdout == "" and NOTICE not in done.stderr and "could not unmount the view" in done.stderr
    assert names(target) == ["0", "1"]


def test_a_job_that_is_cancelled_while_it_declines_does_not_run(login, plugstack, slurm, target, workdir):
    """The first task has failed to mount, has accepted the second, and waits for the third."""
    def has_accepted_a_task():
        sockets = [line.split() for line in login.run("cat", "/proc/net/unix").stdout.splitlines()]
        return any(row[-1].endswith("/tasks") and row[5] == "03" and row[6] != "0" for row in sockets)

    plugstack("partitions=p")
    (workdir / "prolog").write_text(f"""#!/bin/sh
        echo $SLURM_TASK_PID >{workdir}/pid-$SLURM_PROCID
        while [ $SLURM_PROCID = 2 ] && [ -e /proc/$(cat {workdir}/pid-0 || echo 1) ]; do sleep 0.05; done""")
    (workdir / "prolog").chmod(0o755)
    with bound_on_node(slurm, "/dev/null", "/dev/fuse"):
        srun = login.user.start("srun", "-wn1", "-N1", "-n3", f"--task-prolog={workdir}/prolog", "touch", "ran")
        wait_until(has_accepted_a_task)
        login.sh(f"kill -TERM $(cat {workdir}/pid-0)")
        assert srun.wait(None).status != 0
    assert NOTICE not in srun.stderr and names(target) == []


def test_a_heterogeneous_job(login, plugstack):
    plugstack("partitions=p")
    done = login.run("srun", "-wn1", "echo", "ran", ":", "-wn2", "echo", "ran")
    assert done.stdout == "ran\nran\n"
