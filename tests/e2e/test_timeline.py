"""canny show --timeline."""
from xml.etree import ElementTree

from support import MIB, wait_until
from support.transactions import hold, kill_all, start_paused


def timeline(user, name):
    return user.canny("show", name, "--timeline", "--json", status=None).json().get("timeline", [])


def shipped(user, name):
    return [sample["shipped_bytes"] for sample in timeline(user, name)]


def test_the_timeline_covers_all_checkpoints_and_targets_and_outlives_a_dead_job(alice, target, workdir):
    other = alice.mkdir(workdir / "other")
    job = start_paused(alice, target, f"""head -c 1000 /dev/zero >a; canny checkpoint
                       head -c 200 /dev/zero >>a; head -c 30 /dev/zero >{other}/b""", "", "-t", other)
    wait_until(lambda: shipped(alice, job.id)[-1:] == [1230], what="a sample with all output")
    assert 1000 in shipped(alice, job.id)
    kill_all(job)
    dead = timeline(alice, job.id)
    alice.canny("recover", target)
    assert timeline(alice, job.id) == dead and dead[-1]["written_bytes"] == 1230


def test_the_chart_shows_the_backlog_of_a_target_that_is_full(alice, slowfs, workdir):
    storage = slowfs(rtt_us=0, quota_mb=1)
    job = alice.job(storage.mnt, f"head -c {4 * MIB} /dev/urandom >f", "--json", "--give-up-after=1s", status=74)
    name = job.json()["id"]
    last = timeline(alice, name)[-1]
    assert last["scratch_bytes"] >= last["written_bytes"] == 4 * MIB > last["shipped_bytes"]
    lines = alice.canny("show", name, "--timeline").stdout.splitlines()
    assert lines[2].startswith("  4.2 MB |") and lines[2].endswith(":") and "The storage was the limit" in lines[-1]
    alice.canny("show", name, "--timeline=chart.svg")
    labels = set(ElementTree.parse(workdir / "chart.svg").getroot().itertext())
    assert {"4.2 MB", "shipped", "scratch in use", lines[-1]} <= labels


def test_a_held_transaction_has_a_timeline_without_its_receipt_and_after_its_commit(alice, target, workdir):
    name = hold(alice, target, "echo 1 >f")
    shown = alice.canny("show", "-t", target, "--timeline", name, env={"XDG_STATE_HOME": workdir / "empty"}).stdout
    assert "2 B |" in shown and max(map(len, shown.splitlines()[:-1])) < 80
    alice.canny("commit", name)
    assert shipped(alice, name)[-1] == 2
    for words, message in [(["--timeline", "a.svg"], "needs '='"), (["--timeline=a.png"], "does not end in .svg"),
                           (["--timeline="], "is empty"),
                           (["--timeline=a.svg", hold(alice, target, "touch g")], "only one")]:
        assert message in alice.canny("show", name, *words, status=64).stderr
    assert "cannot write" in alice.canny("show", name, "--timeline=missing/a.svg", status=74).stderr
