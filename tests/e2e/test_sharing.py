"""Several jobs and several users in one target."""
import random
import subprocess
import time

import pytest

from support import PROJECT_GID, assert_same_tree, litter, names, snapshot
from support.transactions import hold, kill_all, listed, start_waiting


def test_directories_and_appends_merge_and_identical_results_agree(alice, target, assert_clean):
    alice.sh("echo start >log", cwd=target)
    held = [hold(alice, target, f"mkdir -p out/deep; echo {name} >out/deep/{name}; echo same >out/same; "
                                f"echo {name} >>log; echo {name} >>new-log") for name in "abc"]
    for name in held:
        alice.canny("commit", name)
    assert names(target / "out") == ["deep", "deep/a", "deep/b", "deep/c", "same"]
    assert (target / "log").read_text() == "start\na\nb\nc\n"
    assert (target / "new-log").read_text() == "a\nb\nc\n"
    assert_clean(target)


# What the job does, what somebody else does meanwhile, the path in conflict, and its contents if the job wins.
CONFLICTS = [
    ("echo mine >new", "echo theirs >new", "new", "mine\n"),
    ("echo mine >old", "echo theirs >old", "old", "mine\n"),
    ("echo mine >old", "rm old", "old", "mine\n"),
    ("rm old", "echo theirs >old", "old", None),
    ("mkdir n; echo mine >n/f", "mkdir n; echo theirs >n/f", "n/f", "mine\n"),
    ("echo mine >new", "mkdir new; touch new/f", "new", "mine\n"),
    ("rm -r d", "echo theirs >d/added", "d", None),
]


@pytest.mark.parametrize("resolution", ["mine", "theirs"])
@pytest.mark.parametrize("mine, theirs, path, result", CONFLICTS)
def test_a_conflict_holds_the_later_job(alice, target, assert_clean, mine, theirs, path, result, resolution):
    alice.sh("echo old >old; mkdir d; echo old >d/f", cwd=target)
    job = start_waiting(alice, target, f"{mine}; echo mine >other", "--json")
    alice.job(target, theirs)
    expected = {name: entry for name, entry in snapshot(target).items() if b".canny-" not in name}
    job.proceed().wait(75)
    [row] = listed(alice)
    assert row["state"] == "held" and not (target / "other").exists()
    assert f"conflict: {path}" in job.stderr and f"canny commit {row['id']} --on-conflict=mine" in job.stderr
    refusal = alice.canny("commit", row["id"], "--json", status=75).json()
    assert refusal["outcome"] == "held" and refusal["error"]["conflicts"][0]["path"].startswith(path)

    done = alice.canny("commit", row["id"], f"--on-conflict={resolution}", "--json")
    assert [each["path"] for each in done.json()["skipped"]] == ([path] if resolution == "theirs" else [])
    assert (f"not published: {path}:" in done.stderr) == (resolution == "theirs")
    assert ("committed what did not conflict" in done.stderr) == (resolution == "theirs")
    (target / "other").unlink()
    if resolution == "theirs" and path == "d":
        assert (target / "d/added").read_text() == "theirs\n"
    elif resolution == "theirs":
        assert_same_tree(target, expected)
    else:
        assert ((target / path).read_text() if (target / path).exists() else None) == result
    assert_clean(target)


def test_sixteen_tasks_share_a_new_directory_and_one_fails(alice, slowfs, assert_clean):
    storage = slowfs(rtt_us=500)
    tasks = [alice.start_job(storage.mnt, f"mkdir -p out; echo {task} >out/{task}; [ {task} != 7 ]")
             for task in range(16)]
    for number, task in enumerate(tasks):
        task.wait(int(number == 7))
    assert {path.name: path.read_text() for path in (storage.back / "out").iterdir()} == {
        str(task): f"{task}\n" for task in range(16) if task != 7}
    assert_clean(storage.back)


def test_tasks_share_a_target_that_does_not_exist_yet(alice, workdir, assert_clean):
    out = workdir / "new/out"
    tasks = [alice.start("canny", "run", "-t", out, "sh", "-c", f"echo 1 >{out}/{task}; exit {task % 2}")
             for task in range(12)]
    assert [task.wait(None).status for task in tasks] == [0, 1] * 6, tasks
    assert names(out) == sorted(str(task) for task in range(0, 12, 2))
    assert_clean(workdir / "new")


def test_nested_targets_commit_side_by_side(alice, target, assert_clean):
    inner = alice.mkdir(target / "inner")
    alice.sh("touch log", cwd=inner)
    jobs = [start_waiting(alice, where, f"echo {number} >>{inner}/log; echo 1 >{inner}/{number}")
            for number, where in enumerate([target, inner] * 3)]
    for job in [job.proceed() for job in jobs]:
        job.wait()
    assert sorted((inner / "log").read_text().split()) == list("012345") == names(inner)[:-1]
    assert_clean(target)


def test_removing_a_directory_spares_a_transaction_inside_it(alice, target):
    inner = alice.mkdir(target / "inner")
    name = hold(alice, inner, "echo precious >f")
    alice.job(target, "rm -r inner", status=75)
    alice.canny("commit", name)
    assert (inner / "f").read_text() == "precious\n"


def test_two_users_share_a_project_directory(alice, bob, workdir, assert_clean):
    target = alice.mkdir(workdir / "project", 0o2775, PROJECT_GID)
    alice.sh("umask 002; echo start >log", cwd=target)
    script = "umask 002; mkdir out; echo $USER >out/$USER; echo $USER >>log"
    hers, his = hold(alice, target, script), hold(bob, target, script)
    kill_all(start_waiting(alice, target, "touch lost"))

    assert sorted(row["state"] for row in listed(bob, target)) == ["foreign", "foreign", "held"]
    before = snapshot(target)
    assert bob.canny("recover", "--force", target).stdout.count("belongs to alice; left alone") == 2
    for command in (["commit", hers], ["rollback", hers, "--force"], ["show", hers], ["export", hers, "copy"]):
        assert "alice" in bob.canny(*command, "-t", target, status=64).stderr
    assert_same_tree(target, before)

    bob.canny("commit", his)
    alice.canny("commit", hers)
    alice.canny("recover", target)
    assert (target / "log").read_text() == "start\nbob\nalice\n" and (target / "log").stat().st_uid == alice.uid
    assert {path.name: path.stat().st_gid for path in (target / "out").iterdir()} == dict.fromkeys(
        ["alice", "bob"], PROJECT_GID)
    assert_clean(target)


@pytest.mark.parametrize("marker", [".exitcode", "a/done", "new/done"])
def test_the_file_closed_last_appears_last(alice, slowfs, marker):
    storage = slowfs(rtt_us=2000)
    alice.sh("mkdir a b z", cwd=storage.back)
    files = [f"{directory}/{number}" for directory in (".", "a", "b", "z") for number in range(8)]
    job = alice.start_job(storage.mnt, f"mkdir new; touch {' '.join(files)}; echo 0 >{marker}")
    while not (storage.back / marker).exists():
        assert job.popen.poll() is None or (storage.back / marker).exists(), job
    assert [name for name in files if not (storage.back / name).exists()] == []
    job.wait()


@pytest.mark.parametrize("count", [24, pytest.param(200, marks=pytest.mark.long)])
def test_a_crowd_on_two_gluster_clients_leaves_exactly_the_successes(alice, gluster, count):
    """Some jobs fail, some are killed while they run, and some at a random moment of their commit."""
    rng = random.Random(count)
    alice.sh("touch log", cwd=gluster[0])
    fates = rng.choices(["succeed", "fail", "die", "die committing"], [7, 1, 1, 1], k=count)
    jobs = [alice.start_job(gluster[number % 2], f"mkdir -p out; echo {number} >out/{number}; echo {number} >>log; "
                            f"echo waiting; read -r status; exit $status", stdin=subprocess.PIPE)
            for number in range(count)]
    for job in jobs:
        job.wait_for("waiting", timeout=900)
    for job, fate in zip(jobs, fates):
        if fate == "die":
            kill_all(job)
        else:
            job.popen.stdin.write(b"3\n" if fate == "fail" else b"0\n")
    for job, fate in zip(jobs, fates):
        if fate == "die committing":
            time.sleep(rng.uniform(0, 0.2 + count / 100))
            kill_all(job)
    for job, fate in zip(jobs, fates):
        job.wait({"succeed": 0, "fail": 3}.get(fate), timeout=900)

    time.sleep(1.1)  # a client keeps what it has seen for a second
    alice.canny("recover", gluster[1], timeout=900)
    alice.canny("rollback", "--older-than=0", "-t", gluster[1], timeout=900)
    published = sorted(int(path.name) for path in (gluster[1] / "out").iterdir())
    assert sorted(map(int, (gluster[1] / "log").read_text().split())) == published
    for number, (job, fate) in enumerate(zip(jobs, fates)):
        if job.status == 0 or fate != "die committing":
            assert (number in published) == (job.status == 0), job
    assert all((gluster[1] / f"out/{number}").read_text() == f"{number}\n" for number in published)
    assert litter(gluster[1]) == []
