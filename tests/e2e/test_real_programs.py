"""Real programs, run by an ordinary user on slow storage, leave what they leave on a local disk."""
import signal

import pytest

from rig import programs
from support import PROJECT_GID, assert_same_tree, require, wait_until
from support.gromacs import prepare_water, steps_of_frames


@pytest.fixture
def storage(slowfs, alice):
    storage = slowfs(rtt_us=500, refuse_locks=True)
    alice.mkdir(storage.mnt / "out")
    return storage


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.long] * program.is_long)
                                  for name, program in programs.PROGRAMS.items()])
def test_a_program_gives_its_usual_result(alice, storage, workdir, name, assert_clean):
    program = programs.PROGRAMS[name]
    require(*program.needs)
    options = {"env": {"INPUT": alice.mkdir(workdir / "input")}, "timeout": 1800}
    alice.sh(program.prepare, cwd=workdir / "input", **options)
    target = storage.mnt / "out"
    alice.job(target, program.run, **options)
    alice.sh(program.check, cwd=target, **options)
    assert_clean(storage.back)
    if program.is_reproducible:
        plain = alice.mkdir(workdir / "plain")
        alice.sh(program.run, cwd=plain, **options)
        assert_same_tree(storage.back / "out", plain)


def test_two_processes_share_a_sqlite_database_in_wal_mode(alice, storage):
    require("sqlite3")
    alice.job(storage.mnt / "out", """
        sqlite3 db 'pragma journal_mode=wal; create table t (writer, n)'
        insert() { seq 1000 | sed "s/.*/insert into t values ($1, &);/" | sqlite3 -bail -cmd '.timeout 60000' db; }
        insert 1 & insert 2; wait $!""")
    done = alice.run("sqlite3", storage.back / "out/db", "select count(*) from t; pragma integrity_check")
    assert done.stdout == "2000\nok\n"


@pytest.mark.parametrize("make", ["old", "new"])
def test_locks_work_among_the_jobs_processes_where_the_target_refuses_them(alice, storage, make):
    script = """
import subprocess, h5py
with h5py.File("data.h5", "a") as file:
    file["x"] = [1, 2, 3]
    other = subprocess.run(["python3", "-c", "import h5py; h5py.File('data.h5', 'a')"], capture_output=True)
    assert b"unable to lock" in other.stderr.lower(), other
assert list(h5py.File("data.h5")["x"]) == [1, 2, 3]"""
    if make == "old":
        alice.run("python3", "-c", "import h5py; h5py.File('data.h5', 'w').close()", cwd=storage.back / "out")
    alice.canny("run", "--", "python3", "-c", script, cwd=storage.mnt / "out")


@pytest.mark.parametrize("age", ["old", "new"])
@pytest.mark.parametrize("refuse_links", [False, True])
def test_a_hard_link_is_one_inode_or_a_reported_copy(alice, slowfs, age, refuse_links, assert_clean):
    storage = slowfs(rtt_us=500, refuse_links=refuse_links)
    make = "mkdir pkgs; echo package >pkgs/x"
    alice.sh(make if age == "old" else ":", cwd=storage.back)
    done = alice.job(storage.mnt, f"{make if age == 'new' else ':'}; mkdir env; ln pkgs/x env/x; [ env/x -ef pkgs/x ]")
    paths = [storage.back / "pkgs/x", storage.back / "env/x"]
    assert all(not path.is_symlink() and path.read_text() == "package\n" for path in paths)
    assert paths[0].samefile(paths[1]) != refuse_links
    assert ("/x" in done.stderr and "cop" in done.stderr) == refuse_links
    assert_clean(storage.back)


def test_a_colleagues_group_writable_directory_can_be_written(alice, bob, slowfs, assert_clean):
    storage = slowfs(rtt_us=500)
    target = bob.mkdir(storage.mnt / "out", 0o2770, PROJECT_GID)
    bob.sh("umask 2; mkdir results; echo bob >results/log; mkdir -m 755 closed", cwd=target)
    done = alice.job(target, "echo alice >results/mine; echo alice >>results/log; touch closed/f || echo refused")
    assert done.stdout == "refused\n"
    results = storage.back / "out/results"
    assert (results / "log").read_text() == "bob\nalice\n"
    assert [(results / name).owner() for name in ("log", "mine")] == ["bob", "alice"]
    assert_clean(storage.back)


def test_a_directory_can_change_while_it_is_listed(alice, storage):
    alice.sh("seq 300 | xargs touch", cwd=storage.back / "out")
    script = """
import os
for entry in os.scandir():
    if entry.name.isdigit():
        os.rename(entry.name, "seen-" + entry.name)"""
    alice.canny("run", "--", "python3", "-c", script, cwd=storage.mnt / "out")
    assert {path.name for path in (storage.back / "out").iterdir()} == {f"seen-{n}" for n in range(1, 301)}


def test_fifos_and_sockets_carry_data(alice, storage):
    script = """
import socket
listener = socket.create_server("socket", family=socket.AF_UNIX)
with socket.socket(socket.AF_UNIX) as client:
    client.connect("socket")
    client.send(b"by socket")
print(listener.accept()[0].recv(99).decode())"""
    done = alice.job(storage.mnt / "out", f"mkfifo fifo; echo by fifo >fifo & cat fifo; python3 -c '{script}'")
    assert done.stdout == "by fifo\nby socket\n"
    assert (storage.back / "out/fifo").is_fifo() and (storage.back / "out/socket").is_socket()


def restart_after_a_kill(user, storage, first, again, checkpoint):
    """Kills a simulation once the named file is published, and runs it again to its end."""
    target, flags = storage.mnt / "out", ["--checkpoint-on", "*.cpt"]
    job = user.start_job(target, f"echo $$; exec {first}", *flags)
    wait_until(lambda: job.popen.poll() is not None or (storage.back / "out" / checkpoint).exists(), timeout=300)
    user.run("kill", "-KILL", job.stdout.split()[0])
    job.wait(status=128 + signal.SIGKILL)
    return user.job(target, again, *flags, timeout=900)


def test_a_killed_simulation_restarts_from_its_checkpoint(alice, storage, assert_clean):
    simulate = """python3 -c '
import os, sys, time
step, length = map(int, open("state.cpt").read().split()) if os.path.exists("state.cpt") else (0, 0)
print("from", step)
with open("trajectory", "a") as trajectory:
    assert trajectory.tell() == length, "the checkpoint and the trajectory disagree"
    for step in range(step + 1, 101):
        print(step, file=trajectory, flush=True)
        if step % 10 == 0:
            with open("state.new", "w") as state:
                print(step, trajectory.tell(), file=state)
            if step > 10:
                os.link("state.cpt", "previous.new")
                os.rename("previous.new", "previous.state")
            os.rename("state.new", "state.cpt")
        if step == int(sys.argv[1]):
            time.sleep(60)'"""
    done = restart_after_a_kill(alice, storage, f"{simulate} 25", f"{simulate} 0", "previous.state")
    assert done.stdout == "from 20\n"
    assert (storage.back / "out/trajectory").read_text().split() == [str(step) for step in range(1, 101)]
    assert_clean(storage.back)


@pytest.mark.long
def test_gromacs_restarts_from_its_checkpoint_and_appends(alice, slowfs, workdir, assert_clean):
    require("gmx")
    storage = slowfs(rtt_us=500)
    alice.mkdir(storage.mnt / "out")
    prepare_water(alice, "water.tpr", steps=10000)
    mdrun = f"gmx mdrun -nt 1 -s {workdir}/water.tpr -deffnm md -cpt 0.01"
    done = restart_after_a_kill(alice, storage, mdrun, f"{mdrun} -cpi md.cpt", "md_prev.cpt")
    assert "continuing from step" in done.stderr
    assert steps_of_frames(alice, storage.back / "out/md.xtc") == list(range(0, 10001, 100))
    assert_clean(storage.back)
