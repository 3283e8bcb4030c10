"""A person at a terminal loses nothing."""
import signal

import pytest

from support import names, wait_until
from support.terminal import Terminal
from support.transactions import listed, start_waiting, visible

# A login shell leads the session, and canny is one of its jobs.
LOGIN = ["bash", "--norc"]


@pytest.mark.parametrize("job", ["bash --norc", "sh", "sh -c 'while read -r line; do eval $line; done'"])
def test_a_hang_up_holds(alice, target, job):
    with Terminal(alice, *LOGIN, cwd=target, env={"HISTFILE": ""}) as terminal:
        terminal.type(f"canny run -- {job}\n")
        wait_until(lambda: listed(alice))
        terminal.type("echo half >half; echo $((6 * 7))$CANNY_OUT\n")
        terminal.wait_for(f"42{target}")
        terminal.hang_up()
        [row] = wait_until(lambda: [row for row in listed(alice) if row["state"] == "held"])
    assert row["reason"] == "hung up" and visible(target) == []


def test_a_job_that_exits_with_0_on_sighup_is_held(alice, target):
    job = start_waiting(alice, target, "trap 'exit 0' HUP; touch half")
    job.send_signal(signal.SIGHUP)
    assert "hung up; 1 entry (0 B) held" in job.wait(128 + signal.SIGHUP).stderr


def test_a_job_that_ignores_sighup_commits(alice, target):
    job = start_waiting(alice, target, "trap '' HUP; touch whole; (sleep 0.3; echo survived) &")
    job.send_signal(signal.SIGHUP)
    job.wait_for("survived").proceed().wait()
    assert names(target) == ["whole"]


def test_a_job_under_nohup_commits_after_the_hang_up(alice, target, workdir):
    script = "touch result ../started; until [ -e ../go ]; do sleep 0.02; done"
    command = ["env", "--ignore-signal=HUP", "canny", "run", "--", "sh", "-c", script]
    with Terminal(alice, *command, cwd=target) as terminal:
        wait_until((workdir / "started").exists)
        terminal.hang_up()
        (workdir / "go").touch()
        terminal.process.wait()
    assert names(target) == ["result"]


@pytest.mark.parametrize("words, outcome", [
    ("-- bash --norc", "held as"), ("--retries=1 -- nice env -u A /bin/sh -i -s a", "held as"),
    ("--on-failure=rollback -- bash --norc", "rolled back"), ("-- sh -c sh", "rolled back")])
def test_an_interactive_shell_that_ends_with_a_failure_is_held(alice, target, words, outcome):
    with Terminal(alice, "canny", "run", *words.split(), cwd=target, env={"HISTFILE": ""}) as terminal:
        terminal.type("echo work >result; false; exit\n")
        terminal.wait_for(outcome)
        terminal.process.wait(1)
    assert len(listed(alice)) == (outcome == "held as") and visible(target) == []


def test_a_shell_that_reads_a_pipe_is_not_interactive(alice, target):
    alice.canny("run", "--", "bash", stdin="touch a; false", cwd=target, status=1)
    assert names(target) == []
