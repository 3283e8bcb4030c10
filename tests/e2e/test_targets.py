"""One transaction over several targets. test_targets_faults.py has the kills, stalls and missing targets."""
import itertools
import os
import random

import pytest

from support import names
from support.transactions import hold, listed, start_paused, start_waiting, visible


@pytest.fixture
def other(alice, small_disk):
    """A second empty target of alice's, on another file system."""
    return alice.mkdir(small_disk("tmpfs", 64 << 20) / "bulk")


def write_both(other):
    return f"echo first >result; echo second >{other}/frames"


def texts(target, other):
    return [path.read_text() for path in (target / "result", other / "frames")]


@pytest.mark.parametrize("capture", ["view", "side", "local"])
def test_all_targets_appear_at_the_commit(anyone, target, other, capture, assert_clean):
    anyone.sh(f"echo old >{other}/frames; echo kept >{other}/input")
    script = 'cat "$CANNY_OUT_2/input"; echo first >"$CANNY_OUT/result"; echo second >"$CANNY_OUT_2/frames"'
    job = start_waiting(anyone, target, script, "-t", other, f"--capture={capture}")
    assert visible(target) == [] and (other / "frames").read_text() == "old\n"
    job.proceed().wait()
    assert job.stdout.startswith("kept\n") and f"to {target} and {other} in" in job.stderr
    assert texts(target, other) == ["first\n", "second\n"]
    assert_clean(target, other)


@pytest.mark.parametrize("capture", ["view", "local"])
def test_a_failure_rolls_back_all_and_removes_the_targets_that_it_made(alice, target, other, capture, assert_clean):
    made = [other / "new/a", other / "new/b"]
    job = alice.job(target, f"touch f {made[0]}/f {made[1]}/f; exit 3", "-t", made[0], "-t", made[1],
                    f"--capture={capture}", status=3)
    assert f"{target}, {made[0]} and {made[1]} are unchanged" in job.stderr
    assert names(target) == names(other) == []
    assert_clean(target, other)


def test_a_working_directory_in_a_later_target_is_captured(alice, target, other):
    alice.job(target, "touch here; exit 1", "-t", other, cwd=other, status=1)
    assert names(other) == []


@pytest.mark.parametrize("capture", ["view", "side", "local"])
def test_nested_and_repeated_targets_are_merged(alice, target, workdir, capture):
    (workdir / "link").symlink_to(target)
    receipt = alice.canny("run", "--json", f"--capture={capture}", "-t", target / "new/inner", "-t", f"{target}/",
                          "-t", "link", "--", "sh", "-c", 'touch "$CANNY_OUT/a" "$CANNY_OUT_2/b"').json()
    assert receipt["targets"] == [str(target)]
    assert names(target) == ["b", "new", "new/inner", "new/inner/a"]


def test_side_capture_starts_in_the_first_target_even_if_that_is_merged(alice, target):
    alice.canny("run", "--capture=side", "-t", target / "inner", "-t", target, "--", "touch", "here")
    assert names(target) == ["inner", "inner/here"]


def test_sixteen_targets_work_and_more_are_refused(alice, target):
    def run(count, **options):
        flags = [f"--target={target}/{n}" for n in range(count)]
        return alice.canny("run", *flags, "--", "touch", *(f"{target}/{n}/f" for n in range(count)), **options)
    assert "at most 16 targets" in run(17, status=64).stderr and names(target) == []
    run(16)
    assert len(names(target)) == 32


def test_a_target_that_cannot_begin_leaves_nothing_in_the_others(alice, root, target, workdir, assert_clean):
    job = alice.canny("run", "-t", target / "new", "-t", root.mkdir(workdir / "closed"), "--", "true", status=74)
    assert "closed" in job.stderr and names(target) == []
    assert_clean(target)


@pytest.mark.parametrize("named", [0, 1])
@pytest.mark.parametrize("command", ["commit", "rollback"])
def test_any_target_ends_a_held_transaction_in_all(alice, target, other, named, command, assert_clean):
    held = hold(alice, target, write_both(other), "-t", other)
    alice.canny(command, held, "-t", (target, other)[named], env={"XDG_STATE_HOME": "/nonexistent"})
    assert [names(target), names(other)] == ([["result"], ["frames"]] if command == "commit" else [[], []])
    assert_clean(target, other)


def test_status_show_and_export_treat_it_as_one(alice, target, other, workdir):
    held = hold(alice, target, write_both(other), "-t", other)
    for rows in (listed(alice), listed(alice, other), listed(alice, workdir)):
        [row] = rows
        assert (row["id"], row["state"], row["statistics"]["entries"]) == (held, "held", 2)
        assert (row["target"], row["targets"]) == (str(target), [str(target), str(other)])

    def shown():
        return [output["path"] for output in alice.canny("show", held, "--json").json()["outputs"]]
    assert shown() == ["result", f"{other}/frames"]
    for _ in range(2):
        alice.canny("export", held, "saved", "-t", other)
        assert texts(*(workdir / "saved" / path.relative_to("/") for path in (target, other))) == [
            "first\n", "second\n"]
    assert "own target" in alice.canny("export", held, other, status=64).stderr
    alice.canny("commit", held)
    assert sorted(shown()) == [f"{other}/frames", "result"] and listed(alice) == []


def test_a_conflict_in_one_target_holds_all_and_names_every_path(alice, target, other):
    job = start_waiting(alice, target, write_both(other) + f"; touch free {other}/free", "-t", other, "--json")
    alice.sh(f"echo theirs | tee {target}/result {other}/frames")
    job.proceed().wait(75)
    [row] = listed(alice)
    assert row["state"] == "held" and visible(target) == ["result"] and visible(other) == ["frames"]
    assert "result" in job.stderr and f"{other}/frames" in job.stderr
    receipt = alice.canny("commit", row["id"], "--on-conflict=theirs", "--json").json()
    assert [problem["path"] for problem in receipt["skipped"]] == ["result", f"{other}/frames"]
    assert texts(target, other) == ["theirs\n"] * 2 and (other / "free").exists()


@pytest.mark.parametrize("trigger", ["canny checkpoint", 'echo 1 >"$CANNY_OUT_2/state.cpt"'])
def test_a_checkpoint_commits_all_targets(alice, target, other, trigger, assert_clean):
    job = start_paused(alice, target, f"{write_both(other)}; {trigger}",
                       f"echo late | tee result {other}/frames; false", "-t", other, "--checkpoint-on=*.cpt")
    job.wait_for("checkpoint; committed")
    assert "are as at the last checkpoint" in job.proceed().wait(1).stderr
    assert texts(target, other) == ["first\n", "second\n"]
    assert_clean(target, other)


def test_a_refused_checkpoint_lets_the_job_go_on_in_all_targets(alice, target, other):
    job = start_paused(alice, target, write_both(other), f"! canny checkpoint; touch later {other}/later",
                       "-t", other, "--on-conflict=mine")
    alice.sh(f"echo theirs >{other}/frames")
    job.proceed().wait()
    assert texts(target, other) == ["first\n", "second\n"] and (other / "later").exists()


def test_globs_and_logs_apply_in_every_target(alice, target, other):
    script = f"touch a.log a.tmp a.dat {other}/b.log {other}/b.tmp {other}/b.dat; echo said; exit 1"
    job = alice.sh(f"canny run -t {target} -t {other} --direct '*.log' --direct '{other}/*.dat' --temp '*.tmp' "
                   f"-- sh -c '{script}' >{other}/out", cwd=target, status=1)
    assert names(target) == ["a.log"] and names(other) == ["b.dat", "b.log", "out"]
    assert f"{other}/b.log" in job.stderr and f"{other}/out" in job.stderr and "matched nothing" not in job.stderr


def test_a_retry_starts_afresh_in_all_targets(alice, target, other, workdir):
    alice.job(target, f"echo x | tee -a result {other}/frames; mkdir {workdir}/once && exit 1; true", "-t", other,
              "--retries=1")
    assert texts(target, other) == ["x\n", "x\n"]


def test_inputs_may_lie_in_any_target(alice, target, other):
    alice.sh(f"echo reference >{other}/input")
    job = alice.job(target, f"cat {other}/input >result; ! touch {other}/input", "-t", other,
                    "--input", other / "input")
    assert "Read-only" in job.stderr and (target / "result").read_text() == "reference\n"


@pytest.mark.parametrize("capture", ["view", "local"])
@pytest.mark.parametrize("last", [0, 1])
def test_the_file_closed_last_appears_last(alice, slowfs, target, capture, last):
    storage = slowfs(rtt_us=2000)
    flags = ["-t", target, "-t", storage.mnt] if last == 0 else ["-t", storage.mnt, "-t", target]
    job = alice.start("canny", "run", *flags, f"--capture={capture}", "--", "sh", "-c",
                      f"cd {storage.mnt}; touch $(seq 50); sleep 0.05; touch {target}/done")
    while not (target / "done").exists():
        assert job.popen.poll() in (None, 0), job
    assert len([name for name in os.listdir(storage.back) if name.isdigit()]) == 50
    job.wait()


def test_jobs_that_name_targets_in_any_order_do_not_deadlock(alice, slowfs):
    """Some of the targets also lie inside those of other jobs, and each job changes all of its directories."""
    storage = slowfs(rtt_us=500)
    alice.sh("mkdir -p a/x b/y", cwd=storage.mnt)
    choices = [("a", "b"), ("b", "a"), ("a/x", "b"), ("b/y", "a"), ("b", "a/x"), ("a", "b/y")] * 2
    random.Random(0).shuffle(choices)
    counter = itertools.count()
    jobs = [start_waiting(alice, storage.mnt / first, f"touch {storage.mnt}/{{a/x,b/y}}/{next(counter)}",
                          "-t", storage.mnt / second) for first, second in choices]
    for job in jobs:
        job.proceed()
    for job in jobs:
        job.wait()
    assert len(names(storage.back)) == 4 + 2 * len(choices)


def test_a_run_inside_a_job_joins_it_only_with_all_of_its_targets(alice, target, other, workdir):
    job = alice.job(target, f"""canny run -t a -t {other}/b -- sh -c 'touch "$CANNY_OUT/f" "$CANNY_OUT_2/g"'
                                canny run -t c -- sh -c '[ -z "$CANNY_OUT_2" ]'
                                ! canny run -t d -t {workdir}/outside -- true""", "-t", other)
    assert "give all of the targets to the outer job" in job.stderr
    assert names(target) == ["a", "a/f", "c"] and names(other) == ["b", "b/g"]
