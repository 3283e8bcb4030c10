"""A job keeps one id, one row, one age and one receipt through its checkpoints."""
import pytest

from support import names
from support.transactions import kill_all, listed, start_paused, stop_at, visible

MIB = 1 << 20


def shown(user, name):
    return user.canny("show", name, "--json").json()


def changes(document):
    return {output["path"]: output["change"] for output in document["outputs"]}


def records(user):
    return names(user.home / ".local/state/canny")


def test_status_always_has_one_row_of_one_age(alice, bob, target):
    job = start_paused(alice, target, ":", "until [ -e ../stop ]; do echo x >>f; canny checkpoint; done", "-q")
    [first] = listed(alice)
    job.proceed()
    for _ in range(15):
        assert [(row["id"], row["began"]) for row in listed(alice, target)] == [(job.id, first["began"])]
        assert [row["id"] for row in listed(bob, target)] == [job.id]
        assert shown(alice, job.id)["transaction"]["state"] in ("running", "committing")
    alice.sh("touch ../stop", cwd=target)
    job.wait()
    [receipt] = alice.canny("status", "--json").json()["recent"]
    assert receipt["id"] == job.id and receipt["checkpoints"]["count"] == len((target / "f").read_text().split()) > 1
    assert abs(receipt["began"] - first["began"]) < 0.001


@pytest.mark.parametrize("status, late", [(0, {"late": "added"}), (1, {})])
def test_the_receipt_lists_all_that_was_published(alice, target, status, late):
    alice.sh("echo 1 | tee old gone back", cwd=target)
    done = alice.job(target, f"""echo $CANNY_TXN; echo 2 | tee early brief old >/dev/null; rm back; canny checkpoint
                                 echo 3 >early; touch back; rm brief gone; canny checkpoint
                                 touch late; exit {status}""", status=status)
    assert changes(shown(alice, done.stdout.strip())) == {
        "early": "added", "old": "changed", "gone": "removed", "back": "changed", **late}
    assert len([name for name in records(alice) if name.endswith(".gz")]) == 1


def test_each_checkpoint_names_its_file(alice, target):
    other = alice.mkdir(target.parent / "other")
    done = alice.job(target, f"mkdir d; echo >d/a.cpt; canny checkpoint; echo >{other}/b.cpt", "-t", other,
                     "--checkpoint-on=*.cpt")
    lines = [line for line in done.stderr.splitlines() if line.startswith("canny: checkpoint; ")]
    assert [line.partition("; set off by ")[2] for line in lines] == ["d/a.cpt", "", f"{other}/b.cpt"]
    [receipt] = alice.canny("status", "--json").json()["recent"]
    assert [each["file"] for each in receipt["checkpoints"]["latest"]] == ["d/a.cpt", None, f"{other}/b.cpt"]
    assert f"set off by {other}/b.cpt" in alice.canny("show", receipt["id"]).stdout


def test_many_checkpoints_leave_one_small_receipt(alice, target):
    receipt = alice.job(target, "for i in {1..120}; do echo $i >a.cpt; done", "--checkpoint-on=*.cpt", "--json").json()
    assert (receipt["checkpoints"]["count"], len(receipt["checkpoints"]["latest"])) == (120, 100)
    assert len([name for name in records(alice) if name.endswith(".gz")]) == 1


def test_the_list_of_outputs_stays_whole_when_its_file_is_rewritten(alice, target):
    script = "for i in {1..4}; do head -c 100000 /dev/urandom | base32 -w 250 | xargs touch; canny checkpoint; done"
    receipt = alice.job(target, script, "--json").json()
    assert sorted(changes(shown(alice, receipt["id"]))) == sorted(names(target))


@pytest.mark.parametrize("has_records", [True, False])
def test_the_first_id_finds_output_that_is_held_after_a_checkpoint(alice, target, has_records, assert_clean):
    done = alice.job(target, "echo $CANNY_TXN; touch early; canny checkpoint; echo 1 >late; exit 1",
                     "--on-failure=hold", status=1)
    name = done.stdout.strip()
    assert f"canny commit {name}" in done.stderr
    if not has_records:
        alice.sh("rm -r ~/.local/state/canny")
    [hidden] = [path.name for path in target.glob(".canny-*") if path.is_dir()]
    for spelling in (name, hidden):
        assert changes(alice.canny("show", spelling, "--json", cwd=target).json()) == {"late": "added"}
    assert alice.canny("export", name, "../copy", cwd=target) and names(target.parent / "copy") == ["late"]
    assert "as at the last checkpoint" in alice.canny("rollback", name, cwd=target).stderr
    assert names(target) == ["early"]
    assert_clean(target)


@pytest.mark.parametrize("has_rescue", [False, True])
def test_the_first_id_commits_output_that_stalls_after_a_checkpoint(alice, slowfs, workdir, has_rescue, assert_clean):
    storage = slowfs(rtt_us=0, quota_mb=2)
    flags = ["--rescue", alice.mkdir(workdir / "rescue")] if has_rescue else []
    receipt = alice.job(storage.mnt, f"touch early; canny checkpoint; head -c {4 * MIB} /dev/urandom >late", "--json",
                        "--give-up-after=1s", *flags, status=74).json()
    assert [(row["id"], row["state"]) for row in listed(alice)] == [(receipt["id"], "stalled")]
    storage.lift_quota()
    alice.canny("commit", receipt["id"])
    assert (storage.back / "late").stat().st_size == 4 * MIB
    assert changes(shown(alice, receipt["id"])) == {"early": "added", "late": "added"}
    assert_clean(storage.back)


@pytest.mark.parametrize("command", ["recover", "commit", "rollback"])
def test_a_job_that_dies_in_a_checkpoint_is_still_one_transaction(alice, slowfs, command, assert_clean):
    storage = slowfs(rtt_us=10000)
    job = start_paused(alice, storage.mnt, "touch early; canny checkpoint; touch {1..40}", "canny checkpoint")
    stop_at("attaching", job.proceed(), storage.back)
    kill_all(job)
    assert [(row["id"], row["state"]) for row in listed(alice)] == [(job.id, "half_published")]
    done = alice.canny(command, storage.mnt if command == "recover" else job.id)
    assert len(visible(storage.back)) == (1 if command == "rollback" else 41)
    document = shown(alice, job.id)
    assert sorted(changes(document)) == sorted(visible(storage.back))
    assert "only as far as a checkpoint" in document["receipt"]["reason"]
    if command == "recover":
        assert done.stdout.count(job.id) == 1
        assert (document["receipt"]["outcome"], document["receipt"]["checkpoints"]["count"]) == ("rolled_back", 2)
    assert_clean(storage.back)


def test_a_checkpoint_that_recovery_holds_is_not_taken_for_the_jobs_success(alice, slowfs, assert_clean):
    storage = slowfs(rtt_us=10000)
    job = start_paused(alice, storage.mnt, "touch {1..100}", "canny checkpoint")
    stop_at(("ready@", "attaching"), job.proceed(), storage.back)
    kill_all(job)
    alice.canny("recover", storage.mnt)
    if listed(alice):  # A later kill lets the recovery finish the checkpoint.
        alice.canny("commit", job.id)
    assert "only as far as a checkpoint" in shown(alice, job.id)["receipt"]["reason"]
    assert_clean(storage.back)
