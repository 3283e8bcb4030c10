"""What a receipt, `status` and `show` say is true."""
import json
import os
import select
import shutil
import signal
import socket
import subprocess

import pytest

from support import names, wait_until
from support.terminal import Terminal
from support.transactions import hold, kill_all, listed, start_waiting, visible


def test_a_rollback_names_exactly_what_stays(alice, target):
    alice.sh("mkdir d; touch read.log gone.log d/old.log", cwd=target)
    script = """cat read.log; rm gone.log; mv d e; echo 1 >>e/old.log; mkdir new empty; echo 1 >new/a.log
                touch brief.log empty/b.log; rm brief.log empty/b.log; touch x.log; mv x.log y.log; seq 3; exit 1"""
    done = alice.sh("""canny run --direct '*.log' -- bash -ec "$1" >result 7>extra""", script, cwd=target, status=1)
    stays = [line.split(": ")[1] for line in done.stderr.splitlines() if line.startswith("  stays: ")]
    assert stays == ["result", "extra", "d/old.log", "empty", "gone.log", "new/a.log", "y.log"]
    assert "unchanged" not in done.stderr


@pytest.mark.parametrize("fate", ["held", "dead"])
def test_a_later_rollback_also_names_what_stays(alice, target, fate):
    if fate == "held":
        hold(alice, target, "touch a.log b", "--direct=*.log")
    else:
        kill_all(start_waiting(alice, target, "touch a.log b", "--direct=*.log"))
        shutil.rmtree(alice.home / ".local")
    said = alice.canny("rollback", listed(alice, target)[0]["id"], "-t", target).stderr
    assert "unchanged" not in said and ("stays: a.log" if fate == "held" else "stays: '*.log'") in said


def test_a_later_rollback_remembers_the_checkpoint(alice, target):
    alice.job(target, "touch a; canny checkpoint; rm a; exit 1", "--on-failure=hold", "--direct=a", status=1)
    said = alice.canny("rollback", listed(alice)[0]["id"]).stderr
    assert "as at the last checkpoint, apart from" in said and "stays: a:" in said


@pytest.mark.parametrize("policy", ["commit", "run"])
def test_show_leaves_out_what_was_skipped(alice, target, policy):
    alice.sh("mkdir d; echo old | tee replaced >moved", cwd=target)
    script = "echo 1 | tee ours both replaced >d/child; mkdir tree; touch tree/leaf; mv moved away; chmod 700 d"
    theirs = "echo theirs | tee both replaced tree >moved; chmod 750 d"
    if policy == "commit":
        name = hold(alice, target, script)
        alice.sh(theirs, cwd=target)
        alice.canny("commit", name, "--on-conflict=theirs")
    else:
        job = start_waiting(alice, target, script, "--on-conflict=theirs", "--json")
        alice.sh(theirs, cwd=target)
        name = json.loads(job.proceed().wait().stdout.splitlines()[-1])["id"]
    assert [row["path"] for row in alice.canny("show", name, "--json").json()["outputs"]] == ["d/child", "ours"]
    assert "5 paths" in alice.canny("show", name).stdout
    assert visible(target) == ["both", "d", "d/child", "moved", "ours", "replaced", "tree"]


@pytest.mark.parametrize("redirect", ["| cat >out", "2>&1 | cat >out", ">out"])
@pytest.mark.parametrize("printed, lines", [("", []), (r"a\n", [b"a"]), (r"a\n\377{", [b"a", b"\xff{"])])
def test_the_result_has_a_line_of_its_own(alice, target, workdir, redirect, printed, lines):
    for flag in ("--json", "--hold"):
        alice.sh(f"canny run -q -t target {flag} -- printf '{printed}' {redirect}")
        *output, result = (workdir / "out").read_bytes().splitlines()
        assert output == lines
        assert json.loads(result)["outcome"] == "committed" if flag == "--json" else len(result) == 12


def test_relayed_output_is_whole_and_in_order(alice, target):
    script = "for n in $(seq 200); do echo $n; echo e$n >&2; done; seq 300000"
    done = alice.sh('canny run -t target --json -- sh -c "$1" 2>&1 | cat', script)
    assert done.stdout.splitlines()[:-1] == alice.sh('sh -c "$1" 2>&1', script).stdout.splitlines()


def test_a_job_whose_reader_has_gone_gets_sigpipe(alice, target):
    done = alice.sh("canny run -t target --json -- yes | head -n 1", status=128 + signal.SIGPIPE)
    assert done.stdout == "y\n" and names(target) == []


def test_a_reader_that_does_not_read_cannot_keep_canny_from_ending(alice, target):
    reader, writer = os.pipe()
    job = alice.start("sh", "-c", "exec canny run -t target --hold --on-interrupt=rollback -- yes >&0", stdin=writer)
    wait_until(lambda: not select.select([], [writer], [], 0)[1])
    job.send_signal(signal.SIGTERM)
    assert "rolled back" in job.wait(128 + signal.SIGTERM, timeout=30).stderr
    os.close(reader)
    os.close(writer)


def test_the_result_has_a_line_of_its_own_on_a_socket(alice, target):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        alice.sh("canny run -t target --json -- printf a >&0", stdin=theirs)
        assert ours.recv(1 << 16).startswith(b'a\n{"version"')


def test_the_progress_display_names_the_phases_of_a_commit(alice, slowfs):
    storage = slowfs(rtt_us=20_000)
    alice.sh("touch $(seq 30)", cwd=storage.back)
    name = alice.canny("rm", "--hold", *range(1, 31), cwd=storage.mnt).stdout.strip()
    with Terminal(alice, "canny", "commit", name, "--workers=1", env={"TERM": "xterm"}) as terminal:
        for phase in ("checking 30 removals", "publishing 30 removals", "cleaning up"):
            terminal.wait_for(phase)
        terminal.process.wait()


@pytest.mark.parametrize("capture", ["view", "side"])
def test_inside_a_job_commands_see_the_target_or_say_why_not(alice, target, workdir, capture):
    here, elsewhere = hold(alice, target, "touch a"), hold(alice, alice.mkdir(workdir / "other"), "touch b")
    job = alice.start_job(target, f"""
        canny status; canny status {target}; canny recover --dry-run {target}; canny commit {elsewhere}
        for command in 'show {here}' "show $CANNY_TXN" 'commit {here} -t {target}'; do canny $command || :; done""",
                          "-q", f"--capture={capture}", stdin=subprocess.DEVNULL).wait()
    assert names(workdir / "other") == ["b"]
    assert not [lie for lie in ("no longer", "no transaction", "nothing to recover") if lie in job.stderr]
    if capture == "view":
        assert job.stderr.count(f"inside a job, which cannot see the transactions in {target}") == 6
        alice.canny("commit", here)
    assert names(target) == ["a"]


def test_a_later_rollback_reports_how_long_the_job_waited(alice, target):
    held = alice.job(target, "echo 1 >f", "--hold", "--json").json()
    waited = alice.canny("rollback", held["id"], "--json").json()["waited_seconds"]
    assert waited == pytest.approx(held["waited_seconds"]) and waited > 0
