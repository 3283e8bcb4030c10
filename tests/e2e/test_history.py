"""`canny history` lists ended transactions, and finds those that wrote a path."""
from support.transactions import hold


def run(user, target, script, **options):
    return user.job(target, script, "--json", **options).json()["id"]


def history(user, *arguments, **options):
    return user.canny("history", "--json", *arguments, **options).json()["transactions"]


def test_history_lists_what_has_ended_newest_first(alice, target):
    assert history(alice) == []
    first, second = run(alice, target, "touch f"), run(alice, target, "false", status=1)
    hold(alice, target, "touch g")
    assert [(row["id"], row["outcome"]) for row in history(alice)] == [(second, "rolled_back"), (first, "committed")]
    assert [row["id"] for row in history(alice, "--last=1")] == [second]
    assert "touch f" in alice.canny("history").stdout
    alice.canny("history", "--last=x", status=64)


def test_history_of_a_path(alice, target):
    def changes(path):
        return [(row["id"], row["change"], row["below"]) for row in history(alice, path, cwd=target)]
    made = run(alice, target, "mkdir d; touch d/f d/f2 dd; ln -s d/f link")
    edited = run(alice, target / "d", "echo 1 >>f")
    run(alice, target, "echo 2 >d/f; canny cp dd d/f; false", status=1)
    assert changes("d/f") == [(edited, "changed", 0), (made, "added", 0)]
    assert changes("d/") == [(edited, None, 1), (made, "added", 2)]
    assert changes("link")[-1] == (made, "added", 0)
    removed = alice.canny("rm", "-r", "--json", target / "d").json()["id"]
    assert changes(target / "d/f")[0] == (removed, "removed", 0)
    assert "none of your receipts" in alice.canny("history", target / "other").stderr


def test_history_names_the_slurm_job(login, target):
    job = login.srun("--canny-txn", script="echo $SLURM_JOB_ID | tee f").stdout.strip()
    assert login.canny("history", target / "f").stdout.splitlines()[1].split()[4] == job
