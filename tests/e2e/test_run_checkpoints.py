"""`canny checkpoint` and --checkpoint-on commit all output so far, and the job goes on."""
import pytest

from support import names
from support.transactions import listed, start_waiting

ON_CPT = "--checkpoint-on=*.cpt"


def contents(directory):
    return {name: (directory / name).read_text() for name in names(directory)}


@pytest.mark.parametrize("flags", [[], ["--capture=side"]])
@pytest.mark.parametrize("status, left", [(0, {"open": "1\n2\n", "late": ""}), (1, {"open": "1\n", "early": ""})])
def test_a_rollback_returns_to_the_checkpoint(anyone, target, flags, status, left, assert_clean):
    anyone.job(target, f"""exec 3>open; echo 1 >&3; touch early; canny checkpoint
                           echo 2 >&3; rm early; touch late; exit {status}""", *flags, status=status)
    assert contents(target) == left
    assert_clean(target)


def test_it_is_published_when_the_command_returns(alice, slowfs):
    storage = slowfs()
    job = start_waiting(alice, alice.mkdir(storage.mnt / "out"), "mkdir d; seq 3 >d/f; canny checkpoint; seq 9 >d/f")
    assert (storage.back / "out/d/f").read_text() == "1\n2\n3\n"
    job.proceed().wait()


def test_checkpoints_side_by_side_with_writers_lose_nothing(alice, target, assert_clean):
    alice.job(target, """for i in 1 2 3; do (for n in $(seq 5); do echo $n >>$i; canny checkpoint; done) & done
                         for n in $(seq 2000); do echo $n; done >busy; wait""")
    assert contents(target) == {**dict.fromkeys("123", "1\n2\n3\n4\n5\n"),
                                "busy": "".join(f"{n}\n" for n in range(1, 2001))}
    assert_clean(target)


def test_outside_a_job_it_does_nothing(alice, target):
    job = start_waiting(alice, target, "touch result; echo $CANNY_CONTROL")
    for env in ({}, {"CANNY_CONTROL": job.stdout.split()[0]}):
        assert alice.canny("checkpoint", cwd=target, env=env).stderr == ""
    assert not (target / "result").exists()
    job.proceed().wait()


def test_one_that_cannot_reach_its_job_says_so(alice, target):
    assert "CANNY_CONTROL" in alice.job(target, "env -u CANNY_CONTROL canny checkpoint", status=74).stderr


def test_under_hold_it_is_refused(alice, target):
    assert "--hold" in alice.job(target, "touch result; canny checkpoint", "--hold", status=64).stderr
    assert "--hold" in alice.job(target, "touch result", "--hold", ON_CPT, status=64).stderr
    assert names(target) == []


def test_a_conflict_at_a_checkpoint_loses_neither_side(alice, target):
    job = alice.start_job(target, """echo mine >f; echo waiting; until [ -e ../go ]; do sleep 0.02; done
                                     canny checkpoint || echo refused""").wait_for("waiting")
    alice.sh("echo theirs >f; touch ../go", cwd=target)
    assert job.wait(None).status in (74, 75)
    assert (target / "f").read_text() == "theirs\n"
    [held] = listed(alice, target)
    alice.canny("commit", held["id"], "--on-conflict=mine")
    assert contents(target) == {"f": "mine\n"}


@pytest.mark.parametrize("write", ["echo whole >a.cpt", "echo whole >new; mv new a.cpt", "/bin/echo whole | cat >a.cpt",
                                   "{ /bin/echo -n who; echo le; } >a.cpt"])
def test_a_finished_file_sets_one_off(alice, target, write):
    alice.job(target, f"touch early; {write}; cat a.cpt; echo x >a.cpt.bak; exit 1", ON_CPT, status=1)
    assert contents(target) == {"a.cpt": "whole\n", "early": ""}


@pytest.mark.parametrize("accident", [
    "os.kill(os.getpid(), 9)", "os._exit(1)", "os.close(os.dup(fd)); os._exit(1)",
    "os.system('true'); os._exit(1)", "os.fork() or os._exit(0); os.wait(); os._exit(1)"])
def test_a_half_written_file_never_replaces_the_last_good_one(alice, target, accident):
    alice.job(target, f"""echo whole >a.cpt
        python3 -c "import os; fd = os.open('a.cpt', os.O_WRONLY | os.O_TRUNC); os.write(fd, b'ha'); {accident}" ||
        exit 1""", ON_CPT, status=1)
    assert contents(target) == {"a.cpt": "whole\n"}


def test_a_retry_starts_from_the_checkpoint(alice, target):
    done = alice.job(target, "echo x >>a.cpt; ls; touch lost; [ $(wc -l <a.cpt) = 2 ]", ON_CPT, "--retries=1")
    assert done.stdout == "a.cpt\na.cpt\n"
