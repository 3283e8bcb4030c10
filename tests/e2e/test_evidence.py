"""A rollback keeps the list of what it discarded, and the ends of a few text files."""
import pytest

from support import names, wait_until
from support.transactions import hold, kill_all, start_paused

FAILS = """mkdir d; seq 20000 >d/run.log; echo why >notes; head -c 50000 /dev/zero >data.log; echo 2 >old"""


def evidence_files(user):
    return list((user.home / ".local/state/canny/receipts").glob("*.evidence"))


def assert_has_evidence(user, target, name):
    evidence = user.canny("show", name, "--json").json()["evidence"]
    assert {each["path"]: each["change"] for each in evidence["discarded"]} == {
        **dict.fromkeys(["d", "d/run.log", "notes", "data.log"], "added"), "old": "changed"}
    assert [each["path"] for each in evidence["ends"]] == ["d/run.log", "notes", "old"]
    end = user.canny("cat", name, "d/run.log")
    lines = end.stdout.split()
    assert lines == [str(n) for n in range(int(lines[0]), 20001)] and 30000 < len(end.stdout) <= 32768
    assert "only the end" in end.stderr
    for path, directory in ((target / "notes", "/"), ("target/notes", target.parent)):
        whole = user.canny("cat", name, path, cwd=directory)
        assert (whole.stdout, whole.stderr) == ("why\n", "")
    assert "nothing of data.log" in user.canny("cat", name, "data.log", status=64).stderr
    assert f"canny cat {name} d/run.log\n  19996\n" in user.canny("show", name).stdout
    assert names(target) == ["old"]


@pytest.fixture(autouse=True)
def old_file(alice, target):
    alice.sh("echo 1 >old; touch -d yesterday old", cwd=target)


@pytest.mark.parametrize("flags", [[], ["--capture=local"], ["--scratch-limit=1M"]])
def test_a_failed_job_leaves_its_evidence(alice, target, flags, assert_clean):
    done = alice.job(target, f"{FAILS}; exit 1", "--json", *flags, status=1)
    assert f"canny show {done.json()['id']}" in done.stderr
    assert_has_evidence(alice, target, done.json()["id"])
    assert [path.stat().st_mode & 0o77 for path in evidence_files(alice)] == [0]
    assert_clean(target)


def test_so_does_a_job_on_several_nodes(login, target):
    done = login.srun("-N2", "--canny-txn", "--canny-json", script=f"[ $SLURM_PROCID = 0 ] || exit 0; {FAILS}; exit 1",
                      status=None)
    assert_has_evidence(login.user, target, done.json()["id"])


def test_so_does_a_later_rollback(alice, target):
    name = hold(alice, target, FAILS)
    alice.canny("rollback", name)
    assert_has_evidence(alice, target, name)


def test_so_does_a_recovery(alice, target):
    job = start_paused(alice, target, "echo why >run.log", "")
    wait_until(lambda: alice.canny("cat", job.id, "run.log", status=None).stdout == "why\n")
    kill_all(job)
    alice.canny("recover", target)
    assert alice.canny("cat", job.id, "run.log").stdout == "why\n"


def test_logs_and_the_latest_files_come_first(alice, target):
    script = "echo 1 >first.err; for n in {1..40}; do echo $n >$n; touch -d @$((1700000000 + n)) $n; done; exit 1"
    assert alice.job(target, script, "--json", status=1).json()["evidence"] == ["38", "39", "40", "first.err"]


def test_show_escapes_the_lines(alice, target):
    name = alice.job(target, r"printf '\033[2Jred\n' >log; exit 1", "--json", status=1).json()["id"]
    assert "\033" not in alice.canny("show", name).stdout


@pytest.mark.parametrize("value", ["off", "0"])
def test_a_setting_turns_it_off(alice, target, value):
    done = alice.job(target, f"{FAILS}; exit 1", "--json", env={"CANNY_KEEP_EVIDENCE": value}, status=1)
    assert done.json()["evidence"] is None and evidence_files(alice) == []
    assert "its output is gone" in alice.canny("cat", done.json()["id"], "notes", status=64).stderr


def test_it_is_bounded_by_age_count_and_size(alice, target):
    name = alice.job(target, f"{FAILS}; exit 1", "--json", status=1).json()["id"]
    [path] = evidence_files(alice)
    path.rename(path.with_name("00000001000" + path.name[11:]))
    assert "has expired" in alice.canny("show", name).stdout
    for size, count, left in ((1, 0, 0), (1, 205, 200), (1 << 20, 20, 16)):
        name = f"09999999999.$((100000 + n))-a00000000000-none-{size}.gz.evidence"
        alice.sh(f"for n in $(seq {count}); do touch {name}; done", cwd=path.parent)
        alice.job(target, "true")
        assert len(evidence_files(alice)) == left
        for each in evidence_files(alice):
            each.unlink()


def test_the_end_of_a_dead_jobs_log_is_bounded_although_the_manifest_lags(alice, target):
    job = start_paused(alice, target, "echo why >run.log", "")
    wait_until(lambda: alice.canny("cat", job.id, "run.log", status=None).stdout == "why\n")
    kill_all(job)
    alice.sh("seq 100000 >>$(find . -type f -size -5c -path './.canny-*-*')", cwd=target)
    alice.canny("recover", target)
    end = alice.canny("cat", job.id, "run.log").stdout
    assert end.endswith("\n100000\n") and len(end) <= 32768


def test_a_refused_rollback_keeps_no_evidence(alice, target):
    job = start_paused(alice, target, "echo starting >run.log", "echo fatal >>run.log; exit 1")
    wait_until(lambda: alice.canny("cat", job.id, "run.log", status=None).stdout == "starting\n")
    # From another pid namespace, as from another node, canny cannot tell whether the job is alive.
    alice.sh(f"unshare --user --map-current-user --pid --fork canny rollback {job.id}", status=75)
    assert evidence_files(alice) == []
    job.proceed().wait(1)
    assert alice.canny("cat", job.id, "run.log").stdout == "starting\nfatal\n"
