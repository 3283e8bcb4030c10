"""A change to a copy may look like another one. The commit must then lose nothing, and open nothing to more people."""
import re
import stat
import subprocess

import pytest

from support import PROJECT_GID, names, wait_until
from support.directory_capture import LocalCaptureUser, SharedCaptureUser
from support.transactions import listed, start_paused

OTHER_GID = 4242  # No user is in this group.


@pytest.fixture(params=["local", "shared"])
def user(request, alice, login):
    return LocalCaptureUser(alice) if request.param == "local" else SharedCaptureUser(login.user)


@pytest.mark.parametrize("links", ["true", "ln result twin"], ids=["single", "linked"])
def test_two_writes_to_an_empty_file_are_a_conflict(user, alice, target, links):
    alice.sh(f": >result; {links}", cwd=target)
    job = start_paused(user, target, "echo mine >result", "")
    alice.job(target, "echo theirs >result", "--capture=local")
    job.proceed().wait(75)
    assert (target / "result").read_text() == "theirs\n"


@pytest.mark.parametrize("links", ["true", "ln status twin"], ids=["single", "linked"])
def test_a_rewrite_with_the_same_bytes_conflicts_only_with_other_bytes(user, alice, target, links):
    alice.sh(f"echo 0 >status; {links}; touch -d @9 status", cwd=target)
    for theirs, status in ("0", 0), ("1", 75):
        job = start_paused(user, target, "echo 0 1<>status; read -r _ <status", "")
        alice.sh(f"echo {theirs} >status; touch -d @1{theirs} status", cwd=target)
        job.proceed().wait(status)
    assert ((target / "status").read_text(), (target / "status").stat().st_mtime) == ("1\n", 11)
    user.canny("commit", job.id, "--on-conflict=mine")
    assert (target / "status").read_text() == "0\n"


def test_a_touch_does_not_rewrite_a_large_or_read_only_file_or_a_running_program(user, alice, target):
    alice.sh("truncate -s 17M large; echo 1 >fixed; chmod 444 fixed; cp /bin/sh program; ln program twin", cwd=target)
    before = {name: (target / name).stat().st_ino for name in names(target)}
    running = alice.start(target / "program", "-c", "echo up; read _", stdin=subprocess.PIPE).wait_for("up")
    user.job(target, "touch -d @9 *")
    running.popen.stdin.write(b"\n")
    running.wait()
    assert {name: (target / name).stat().st_ino for name in names(target)} == before
    assert {(target / name).stat().st_mtime for name in before} == {9}


def test_a_touch_in_a_view_is_no_conflict_with_new_bytes(alice, target):
    alice.sh("echo 0 >status", cwd=target)
    job = start_paused(alice, target, "touch -d @9 status", "")
    alice.sh("echo 1 >status", cwd=target)
    job.proceed().wait()
    assert ((target / "status").read_text(), (target / "status").stat().st_mtime) == ("1\n", 9)


@pytest.mark.parametrize("after", ["true", "echo more >>d/old"], ids=["removed", "made-again"])
def test_a_purge_of_scratch_removes_no_original(alice, workdir, target, scratch, after, assert_clean):
    alice.sh("mkdir d; echo old >d/old; touch -d '9 days ago' d/old; echo 1 >recent", cwd=target)
    job = start_paused(LocalCaptureUser(alice), target, "echo 1 >result", after)
    alice.sh(f"find {scratch} -type f -mtime +7 -delete")
    assert "may have deleted the copy of d/old" in job.proceed().wait(74).stderr
    assert (target / "d/old").read_text() == "old\n" and [each["state"] for each in listed(alice, target)] == ["held"]
    alice.canny("export", job.id, workdir / "exported")
    assert (workdir / "exported/result").read_text() == "1\n"
    alice.canny("rollback", job.id)
    assert_clean(target)


def test_a_purge_of_scratch_holds_nothing_if_it_took_no_copy(alice, target, scratch, assert_clean):
    alice.sh("echo old >old; touch -d '9 days ago' old", cwd=target)
    for days, script in (7, "touch old"), (30, "touch -d '9 days ago' old; rm old"):
        job = start_paused(LocalCaptureUser(alice), target, script, "")
        alice.sh(f"find {scratch} -type f -mtime +{days} -delete")
        job.proceed().wait()
    assert names(target) == []
    assert_clean(target)


def test_a_sweep_frees_a_seeded_directory_after_a_kill(alice, target, scratch, new_processes):
    alice.sh("echo old >old", cwd=target)
    start_paused(LocalCaptureUser(alice), target, "true", "").popen.kill()
    wait_until(lambda: not new_processes(), what="the job to end")
    alice.canny("sweep", scratch)
    assert names(scratch) == []


def access(path):
    return path.stat().st_gid, stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("content", ["true", "echo 1 >f; mkdir -m 500 d; touch e"], ids=["unseeded", "seeded"])
def test_the_targets_group_gains_nothing_that_may_be_meant_for_another(user, alice, root, target, content):
    alice.sh(content, cwd=target)
    root.sh(f"chgrp {OTHER_GID} .; chmod 700 .", cwd=target)
    assert "a group that you are not in" in user.job(target, f"chgrp {alice.gid} .; chmod 770 .").stderr
    assert access(target) == (OTHER_GID, 0o700)


def test_an_entrys_group_gains_nothing_that_may_be_meant_for_another(user, alice, root, target):
    """Outside Slurm, the job's user namespace has only one group, so there a chgrp to another one fails."""
    can_chgrp = isinstance(user, SharedCaptureUser)
    alice.sh("umask 77; mkdir d; for f in mode written acl public project; do echo old >$f; done; chmod 500 d",
             cwd=target)
    root.sh(f"chgrp {OTHER_GID} *", cwd=target)
    done = user.job(target, f"""chgrp {alice.gid} *; chgrp {PROJECT_GID} project || true
                                chmod 660 mode written project; echo new >written; setfacl -m g::r,m::r acl
                                chmod 644 public; chmod 770 d; touch d/new""")
    assert "a group that you are not in" in done.stderr
    assert {name: access(target / name) for name in names(target) if name != "d/new"} == {
        "mode": (OTHER_GID, 0o600), "written": (OTHER_GID, 0o600), "acl": (OTHER_GID, 0o600), "d": (OTHER_GID, 0o700),
        "public": (OTHER_GID, 0o644), "project": (PROJECT_GID, 0o660) if can_chgrp else (OTHER_GID, 0o600)}


def test_an_entry_that_is_open_to_a_group_that_you_are_not_in_is_refused(user, alice, root, target):
    """The job's chgrp to the group that the copy has would be lost, and the old group could read the new bytes."""
    alice.sh("echo old >f; chmod 640 f", cwd=target)
    root.run("chgrp", OTHER_GID, target / "f")
    refusal = user.job(target, f"chgrp {alice.gid} f; echo secret >f", status=64)
    assert "f has permissions for a group that you are not in" in refusal.stderr
    root.run("chgrp", PROJECT_GID, target / "f")
    user.job(target, "echo new >f; chmod 660 f")
    assert access(target / "f") == (PROJECT_GID, 0o660)


def test_a_colleagues_read_only_entries_keep_their_times(user, alice, bob, workdir):
    top = alice.mkdir(workdir / "project", 0o2775, PROJECT_GID)
    bob.sh("echo 1 | tee read >open; mkfifo -m 644 fifo; chmod 644 read; chmod 664 open; touch -d @9 *", cwd=top)
    assert "keeps its own times" in user.job(top, "touch read fifo open result").stderr
    assert [name for name in names(top) if (top / name).stat().st_mtime == 9] == ["fifo", "read"]
    assert (top / "result").exists()


@pytest.mark.parametrize("script, below, ending", [
    ("mkdir log; echo mine >log/f", "f", "COMPLETED"), ("mkdir log; echo mine >log/f; false", "f", "FAILED"),
    ("echo mine >log; touch ../ready; until [ -e ../go ]; do sleep 0.05; done", "", "COMPLETED")],
    ids=["directory", "rollback", "moved"])
def test_shared_capture_keeps_what_it_cannot_append_to_the_log(login, workdir, target, script, below, ending):
    login.sh(f"echo old >{target}/old")
    job = login.sbatch("--canny-txn", "--canny-capture=shared", "-o", "log", script=script, cwd=target)
    log = target / "log"
    if not below:
        wait_until((workdir / "ready").exists)
        log = log.rename(workdir / "moved")
        (workdir / "go").touch()
    assert login.ending(job) == ending, log.read_text()
    kept = target / re.search(r"it is kept as (\S+) in the target", log.read_text())[1]
    assert (kept / below).read_text() == "mine\n" and kept.stat().st_mode & 0o77 == 0
