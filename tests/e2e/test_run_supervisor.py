"""`canny run` stands between a job and its caller without either noticing, and lets nothing outlive the job."""
import os
import signal
from pathlib import Path

import pytest

from support import names, wait_until
from support.terminal import Terminal
from support.transactions import descendants, listed, start_waiting

COUNTS_SIGNALS = """exec python3 -c '
import os, signal, sys
if sys.argv[1] == "own-group":
    os.setpgid(0, 0)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMIN])
print("waiting", flush=True)
signal.sigwait([signal.SIGRTMIN])
sys.exit(signal.sigtimedwait([signal.SIGRTMIN], 0.3) is not None)' """


def test_the_job_inherits_what_it_would_without_canny(anyone, target):
    probe = "umask; ulimit -a; grep -E '^Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd; cat; echo e >&2; id -u"
    caller = """umask 027; ulimit -Sn 200; trap '' USR1; exec 7</dev/null; exec "$@" """
    direct = anyone.sh(caller, "bash", "-c", probe, stdin="input", cwd=target)
    wrapped = anyone.sh(caller, "canny", "run", "-q", "--", "bash", "-c", probe, stdin="input", cwd=target)
    assert (wrapped.stdout, wrapped.stderr) == (direct.stdout, direct.stderr)


@pytest.mark.parametrize("ending, status", [("exit 200", 200), ("kill -SEGV $$", 139), ("kill -KILL $$", 137)])
def test_a_failure_is_passed_on_and_rolled_back(alice, target, ending, status, assert_clean):
    alice.job(target / "new", f"touch $CANNY_OUT/result; {ending}", status=status, cwd=target)
    assert names(target) == []
    assert_clean()


@pytest.mark.parametrize("group", ["same-group", "own-group"])
@pytest.mark.parametrize("recipients", ["canny", "group", "all"])
def test_a_signal_arrives_once(alice, target, recipients, group):
    job = alice.start_job(target, COUNTS_SIGNALS + group).wait_for("waiting")
    for pid in {"canny": [job.pid], "group": [-job.pid], "all": descendants(job.pid)[::-1]}[recipients]:
        os.kill(pid, signal.SIGRTMIN)
    job.wait(timeout=20)


@pytest.mark.parametrize("number, trap", [(signal.SIGTERM, "trap 'kill %1 || :; exit 0' TERM"), (signal.SIGHUP, "")])
def test_an_interrupted_job_is_held_and_not_retried(alice, target, number, trap):
    job = alice.start_job(target, f"{trap}\ntouch partial; sleep 300 & echo waiting; wait", "--retries=1")
    os.killpg(job.wait_for("waiting").pid, number)
    job.wait(status=128 + number)
    assert not (target / "partial").exists()
    [held] = listed(alice, target)
    alice.canny("commit", held["id"])
    assert names(target) == ["partial"]


def test_ctrl_c_rolls_back_even_if_the_job_exits_0(alice, target, assert_clean):
    script = "trap 'exit 0' INT; read -r line; echo $line >typed; echo got $(cat typed); read -r _"
    with Terminal(alice, "canny", "run", "--", "bash", "-c", script, cwd=target) as terminal:
        terminal.type("word\n")
        terminal.wait_for("got word")
        terminal.type("\x03")
        terminal.wait_for("rolled back")
        assert terminal.process.wait(None).status != 0
    assert names(target) == []
    assert_clean()


def test_a_background_writer_may_finish(alice, target):
    alice.job(target, "(sleep 0.3; echo late >result) &")
    assert (target / "result").read_text() == "late\n"


def test_a_daemon_is_ended_before_the_output_is_published(alice, target, assert_clean):
    done = alice.job(target, """setsid -f bash -c 'trap "" TERM; while :; do echo line >>log; sleep 0.1; done'
                                until [ -s log ]; do sleep 0.01; done; exit 1""", "--on-failure=commit", status=1)
    assert "left running" in done.stderr
    assert_clean(target)
    assert set((target / "log").read_text().splitlines()) == {"line"}


@pytest.mark.parametrize("flags", [[], ["--capture=side"]])
def test_the_job_and_its_mount_go_with_a_killed_canny(anyone, target, flags, new_processes, assert_clean):
    job = start_waiting(anyone, target, "touch result; setsid -f sleep 300", *flags)
    job.send_signal(signal.SIGKILL)
    job.wait(status=-signal.SIGKILL)
    wait_until(lambda: not new_processes())
    anyone.canny("recover", target)
    assert names(target) == []
    assert_clean()


def test_a_job_whose_view_dies_fails_and_publishes_nothing(root, target, workdir, new_processes):
    # A forced unmount cuts the connection, even if it then fails because the mount is busy.
    done = root.job(target, f"echo x >result; umount -f {target} || true; sleep 300", "--on-failure=commit", status=74)
    assert "view was lost" in done.stderr
    assert not (target / "result").exists() and not new_processes()


def test_retries_start_from_the_old_tree(anyone, target, workdir, assert_clean):
    script = "[ -z \"$(ls)\" ]; echo >>../count; touch $(wc -l <../count); [ -e 3 ]"
    assert "attempt 1 of 2" in anyone.job(target, script, "--retries=1", status=1).stderr
    assert names(target) == []
    (workdir / "count").write_text("")
    anyone.job(target, script, "--retries=5")
    assert names(target) == ["3"]
    assert_clean(target)


@pytest.mark.parametrize("status, left", [(0, ["inner", "inner/f"]), (1, [])])
def test_a_run_inside_a_run_shares_its_fate(alice, target, status, left):
    alice.job(target, f"canny run -t inner -- touch inner/f; ls inner/f; exit {status}", status=status)
    assert names(target) == left


def test_the_view_is_the_jobs_alone(anyone, target):
    job = start_waiting(anyone, target, "touch result")
    assert "canny" not in Path("/proc/self/mounts").read_text().replace("canny-sandbox", "")
    assert not (target / "result").exists()
    job.proceed().wait()


@pytest.mark.parametrize("status, left", [(0, ["absolute", "given", "sub", "sub/relative"]), (1, ["absolute", "sub"])])
def test_side_capture_misses_only_absolute_paths(anyone, target, status, left, assert_clean):
    anyone.mkdir(target / "sub")
    anyone.job(target, f"touch relative $CANNY_OUT/given {target}/absolute; exit {status}", "--capture=side",
               cwd=target / "sub", status=status)
    assert names(target) == left
    assert_clean(target)


def test_a_user_is_told_where_fusermount_cannot_unmount(root, alice, target):
    without_mtab = ["unshare", "--mount", "sh", "-c",
                    'cp -a /etc etc && rm etc/mtab && mount --bind etc /etc && exec "$@"', "-",
                    "setpriv", f"--reuid={alice.uid}", f"--regid={alice.gid}", "--init-groups"]
    done = root.run(*without_mtab, "canny", "run", "-t", target, "--", "touch", target / "result", env=alice.env)
    assert "/etc/mtab is missing" in done.stderr and names(target) == ["result"]


def test_without_user_namespaces_the_error_names_what_works(root, alice, target, workdir, assert_clean):
    # The kernel makes no user namespace for a process under chroot.
    (workdir / "jail").mkdir()
    confined = ["unshare", "--mount", "sh", "-ec", 'mount --rbind / jail; exec chroot jail "$@"', "confined",
                "setpriv", "--reuid=alice", "--regid=alice", "--init-groups", "env", "-C", target, "canny", "run"]
    done = root.run(*confined, "--", "touch", "result", env=alice.env, status=74)
    assert "--capture=side" in done.stderr and "canny cp --move" in done.stderr
    assert names(target) == []
    root.run(*confined, "--capture=side", "--", "touch", "result", env=alice.env)
    assert names(target) == ["result"]
    assert_clean(target)
