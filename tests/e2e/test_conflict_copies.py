"""--on-conflict=both, and the advice for files that several jobs append to."""
import pytest

from support import names
from support.transactions import hold, listed, start_paused, start_waiting

ADD_ROW = "mkdir -p out; [ -e out/table ] || echo header >out/table; echo {} >>out/table"


def texts(directory):
    return {name: (directory / name).read_text() for name in names(directory) if (directory / name).is_file()}


def test_the_offered_command_keeps_every_row(alice, target, assert_clean):
    first, second = (hold(alice, target, ADD_ROW.format(row)) for row in "ab")
    alice.canny("commit", first)
    refusal = alice.canny("commit", second, status=75).stderr
    assert "--direct" in refusal and f"keep both: canny commit {second} --on-conflict=both" in refusal

    copy = f"out/table.conflict-{second}"
    done = alice.canny("commit", second, "--on-conflict=both", "--json")
    assert texts(target) == {"out/table": "header\na\n", copy: "header\nb\n"}
    assert f"kept both: out/table: yours is {copy}" in done.stderr
    shown = alice.canny("show", second, "--json").json()
    assert shown["receipt"]["conflict_copies"] == [{"path": "out/table", "copy": copy, "excerpt": False}]
    assert [output["path"] for output in shown["outputs"]] == ["out", copy]
    assert_clean(target)


@pytest.mark.parametrize("look", ["true", "ls -R; test ! -e out/table"])
@pytest.mark.parametrize("has_directory", [False, True])
def test_direct_keeps_every_row_in_one_file(alice, target, assert_clean, look, has_directory):
    if has_directory:
        alice.mkdir(target / "out")
    jobs = [start_paused(alice, target, look, ADD_ROW.format(row) + "; echo added; read -r _", "--direct=out/table")
            for row in "abc"]
    for job in jobs:
        job.proceed().wait_for("added")
    for job in jobs:
        job.proceed().wait()
    assert texts(target) == {"out/table": "header\na\nb\nc\n"}
    assert_clean(target)


@pytest.mark.parametrize("capture", ["view", "local"])
def test_a_job_keeps_both_by_a_setting(alice, target, assert_clean, capture):
    alice.sh("echo old | tee result >log", cwd=target)
    job = start_waiting(alice, target, "echo mine >result; echo mine >>log", f"--capture={capture}",
                        env={"CANNY_ON_CONFLICT": "both"})
    [row] = listed(alice)
    alice.sh("echo theirs >result; rm log", cwd=target)
    assert "log: the bytes that you wrote are in log.conflict-" in job.proceed().wait().stderr
    assert texts(target) == {"result": "theirs\n", f"result.conflict-{row['id']}": "mine\n",
                             f"log.conflict-{row['id']}": "mine\n"}
    assert_clean(target)


def test_a_tool_keeps_both_and_is_not_told_of_direct(alice, target, workdir, assert_clean):
    alice.sh("echo mine >f", cwd=workdir)
    held = alice.canny("cp", "--hold", workdir / "f", target).stdout.strip()
    alice.sh("echo theirs >f", cwd=target)
    assert "--direct" not in alice.canny("commit", held, status=75).stderr
    alice.canny("commit", held, "--on-conflict=both")
    assert texts(target) == {"f": "theirs\n", f"f.conflict-{held}": "mine\n"}
    assert_clean(target)


def test_a_copy_after_a_checkpoint_has_the_jobs_id(alice, target):
    job = start_waiting(alice, target, "touch first; canny checkpoint; echo mine >f", "--on-conflict=both")
    [row] = listed(alice)
    alice.sh("echo theirs >f", cwd=target)
    job.proceed().wait()
    assert names(target) == ["f", f"f.conflict-{row['id']}", "first"]
