"""What an administrator sees, and how scratch is swept."""
import json
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from rig.slurm import Slurm
from support import PROJECT, names, snapshot, wait_until
from support.cluster import Login
from support.transactions import descendants, hold, kill_all, listed, start_paused, start_waiting


@pytest.fixture
def syslog(workdir):
    """A syslog socket in a /dev of its own. Gives a prefix for commands, and a function that returns the new lines."""
    dev = workdir / "dev"
    dev.mkdir()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as daemon:
        daemon.bind(str(dev / "log"))
        for name in ("null", "fuse"):
            os.mknod(dev / name, 0o20666, os.stat(f"/dev/{name}").st_rdev)

        def lines():
            found = []
            while True:
                try:
                    found.append(daemon.recv(1 << 16).decode())
                except BlockingIOError:
                    return found
        yield ["unshare", "--mount", "sh", "-ec", f'mount --bind {dev} /dev; exec "$@"', "own-dev"], lines


def test_each_ending_logs_one_line_if_the_site_asks(root, target, site_file, syslog):
    prefix, lines = syslog
    root.run(*prefix, "canny", "run", "-t", target, "--", "true")
    assert lines() == []
    site_file.write_text("syslog = true\n")
    name = root.run(*prefix, "canny", "run", "--hold", "--", "sh", "-c", "echo secret >f", cwd=target,
                    env={"SLURM_JOB_ID": 7}).stdout.strip()
    root.run(*prefix, "canny", "commit", name)
    root.run(*prefix, "canny", "run", "--", "false", cwd=target, status=1)
    logged = lines()
    assert all(line.startswith("<14>") and " canny[" in line and "secret" not in line for line in logged)
    held, committed, failed = [json.loads(line.partition("]: ")[2]) for line in logged]
    assert [each["outcome"] for each in (held, committed, failed)] == ["held", "committed", "rolled_back"]
    assert [committed[key] for key in ("id", "user", "job", "target", "entries", "bytes")] == [
        name, "root", "7", str(target), 1, 7]
    assert committed["waited_seconds"] > 0


def test_a_syslog_daemon_that_does_not_read_delays_no_job_for_long(root, target, workdir, syslog):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as flood:
        with pytest.raises(BlockingIOError):
            while True:
                flood.sendto(b"x", str(workdir / "dev/log"))
        root.run(*syslog[0], "canny", "run", "--syslog", "--", "touch", "f", cwd=target, timeout=30)
    assert names(target) == ["f"]


def test_root_finds_everybodys_transactions_and_changes_nothing(root, alice, bob, workdir):
    lab = root.mkdir(workdir / "lab", 0o777)
    a, b = alice.mkdir(lab / "a\x1b", 0o700), bob.mkdir(bob.mkdir(lab / "b") / "deep", 0o777)
    held = alice.job(a, "echo 1 >f", "--hold", env={"SLURM_JOB_ID": 81}).stdout.strip()
    kill_all(start_waiting(bob, b, "echo 1 >f"))
    running = start_paused(alice, b, ":", ":")
    hold(bob, bob.mkdir(workdir / "outside"), "touch f")
    (lab / "link").symlink_to(workdir / "outside")
    before = snapshot(a, times=True)

    assert "--recursive" in root.canny("status", lab).stderr
    rows = {(row["user"], row["state"]): row for row in listed(root, "--recursive", lab)}
    assert sorted(rows) == [("alice", "held"), ("alice", "running"), ("bob", "dead")]
    assert rows["alice", "held"]["job"]["labels"]["slurm_job"] == "81" and rows["alice", "running"]["id"] == running.id
    assert rows["bob", "dead"]["next"] == f"sudo -u bob canny recover {b}"
    text = root.canny("status", "-r", lab).stdout
    assert text.splitlines()[1].split()[:4] == [held, "alice", "held", "81"] and "\x1b" not in text
    assert snapshot(a, times=True) == before

    seen = bob.canny("status", "--recursive", "--json", lab).json()
    assert sorted(row["state"] for row in seen["transactions"]) == ["dead", "foreign"]
    assert seen["unreadable"] == [{"path": f"{lab}/a\\x1b", "reason": "Permission denied"}]


def test_a_transaction_that_its_owner_cannot_reach_is_listed_as_unreadable(root, alice, workdir):
    project = root.mkdir(workdir / "project")
    name = hold(alice, alice.mkdir(project / "a"), "touch f")
    project.chmod(0o700)
    seen = root.canny("status", "--recursive", "--json", project).json()
    assert [(row["id"], row["user"], row["state"]) for row in seen["transactions"]] == [(name, "alice", "unreadable")]
    assert [each["path"] for each in seen["unreadable"]] == [str(project / "a")]


def test_a_server_that_hangs_hides_only_its_own_tree(anyone, slowfs):
    storage = slowfs(rtt_us=0)
    top = storage.mnt.parent
    name = hold(anyone, anyone.mkdir(anyone.mkdir(anyone.mkdir(top / "a") / "b") / "c"), "touch f")
    storage.hang()
    seen = anyone.canny("status", "--recursive", "--json", "--give-up-after=1s", top, timeout=30).json()
    storage.resume()
    assert [row["id"] for row in seen["transactions"]] == [name]
    assert {"path": str(storage.mnt), "reason": "its server gave no answer"} in seen["unreadable"]


def leave_scratch(user, target, scratch, *flags):
    """Starts a job that has bytes in scratch. Returns the job, and its directory there."""
    job = start_paused(user, target, "head -c 1M /dev/zero >f.tmp; sync f.tmp", ":", "--temp=*.tmp", *flags)
    return job, scratch / f"canny-{job.id}"


@pytest.mark.parametrize("release", ["this", "0.1.0"])
def test_root_sweeps_the_dead_and_never_a_snapshot(root, alice, bob, target, scratch, workdir, site_file, release):
    target.chmod(0o777)
    site_file.write_text(f'scratch = "{scratch}/$USER"\n')
    jobs = {name: leave_scratch(user, target, scratch / user.name)
            for name, user in {"alive": alice, "dead": alice, "bobs": bob, "saved": bob, "strange": bob}.items()}
    paths = {name: path for name, (_, path) in jobs.items()}
    for name, (job, path) in jobs.items():
        if name != "alive":
            kill_all(job)
        if release == "0.1.0":
            path.chmod(0o700)
    bob.run("touch", paths["saved"] / f"snapshot-{jobs['saved'][0].id}", paths["strange"] / "notes")
    outside = alice.mkdir(alice.mkdir(workdir / "outside") / "canny-a123456789ab", 0o1700)
    alice.sh(f"touch {outside}/1; ln -s {outside.parent} {outside} {scratch}/alice")

    expected = {"alive": "in_use", "dead": "freed", "bobs": "freed", "saved": "saved_output", "strange": "unknown"}
    for flags in (["--dry-run"], []):
        assert all(path.exists() for path in paths.values())
        swept = root.canny("sweep", "--json", *flags).json()["directories"]
        assert {row["path"]: row["result"] for row in swept} == {str(paths[name]): expected[name] for name in paths}
        assert all(row["bytes"] >= 1 << 20 for row in swept)
    assert [name for name, path in paths.items() if path.exists()] == ["alive", "saved", "strange"]
    assert names(outside) == ["1"]
    jobs["alive"][0].proceed().wait()


def test_a_users_next_job_sweeps_their_own_dead_scratch(alice, bob, target, scratch):
    target.chmod(0o777)
    (stopped, kept), (dead, freed), (bobs, others) = [leave_scratch(user, target, scratch)
                                                      for user in (alice, alice, bob)]
    kill_all(dead)
    kill_all(bobs)
    os.killpg(stopped.pid, signal.SIGSTOP)
    alice.run("flock", freed, "true")
    alice.run("unshare", "-cpf", "--mount-proc", "canny", "extract", "/dev/null", "-C", target, status=None)
    assert [path.exists() for path in (kept, freed, others)] == [True, False, True]
    assert "nothing to sweep" not in bob.canny("sweep").stderr and not others.exists() and kept.exists()


def test_sweep_knows_the_scratch_of_other_nodes_and_not_a_users_own_directories(root, alice, scratch, site_file):
    site_file.write_text(f'scratch = "{scratch}/of-$USER/tmp"\n')
    alice.sh("""umask 077; mkdir -p of-alice/tmp; cd of-alice/tmp; mkdir -m 1700 canny-a123456789ab-2
                mkdir -p canny-202401011200 canny-b123456789ab/2; for d in *; do touch $d/1; done""", cwd=scratch)
    root.canny("sweep")
    assert names(scratch / "of-alice/tmp") == ["canny-202401011200", "canny-202401011200/1", "canny-b123456789ab",
                                               "canny-b123456789ab/1", "canny-b123456789ab/2"]


def test_a_job_with_another_group_is_not_taken_for_dead(root, alice, target, scratch):
    job = root.start("setpriv", "--reuid=alice", "--regid=project", "--init-groups", "canny", "run", "--", "sh", "-c",
                     "echo 1 >f; sync f; echo $CANNY_TXN; read -r _", cwd=target, env=alice.env, stdin=subprocess.PIPE)
    (scratch / f"canny-{job.wait_for(chr(10)).stdout.strip()}").chmod(0o700)
    assert [row["result"] for row in root.canny("sweep", "--json", scratch).json()["directories"]] == ["in_use"]


def test_scratch_on_a_network_file_system_is_left_alone(alice, target, slowfs):
    storage = slowfs(rtt_us=0)
    job, path = leave_scratch(alice, target, storage.mnt, f"--scratch={storage.mnt}")
    kill_all(job)
    assert "another node may be using it" in alice.canny("sweep", storage.mnt).stdout and path.exists()


def test_the_epilog_frees_a_killed_jobs_scratch(alice, slurm, prefix, target, workdir, site_file, services, scratch):
    text = (PROJECT / "examples/epilog").read_text()
    assert all(line in (PROJECT / "doc/operations.md").read_text() for line in text.splitlines() if line[:1] != "#")
    text = text.replace("/usr/local/bin", f"{prefix}/bin").replace("logger --tag canny-sweep", f"cat >{workdir}/log")
    (workdir / "epilog").write_text(text)
    (workdir / "epilog").chmod(0o755)
    site_file.write_text(f'scratch = "{scratch}/$USER"\n')
    services.append(Slurm(slurm.plugstack.read_text(), f"Epilog={workdir}/epilog"))
    login = Login(alice, services[-1], target)
    job = login.await_ready(login.sbatch("--canny-txn", script="echo 1 >f; touch ../ready-$SLURM_JOB_ID; sleep 300"))
    assert names(scratch / "alice") != []
    for pid in descendants(int(services[-1].init)):
        if Path(f"/proc/{pid}/comm").read_text() == "canny-helper\n":
            os.kill(pid, signal.SIGKILL)
            break
    assert login.ending(job) == "FAILED"
    wait_until((workdir / "log").exists)
    assert (workdir / "log").read_text() == "" and names(scratch / "alice") == []
    assert login.run("sinfo", "--noheader", "--list-reasons").stdout == ""
