"""A target that fills up or slows down."""
import json
import shutil

import pytest

from support import MIB, litter, names, wait_until
from support.transactions import erase, listed, start_waiting

WRITE_20_MIB = f"head -c {20 * MIB} /dev/urandom | tee big | sha1sum"


def visible(directory):
    return [name for name in names(directory) if not name.startswith(".canny-")]


def test_a_full_quota_loses_nothing(alice, slowfs, workdir, scratch, assert_clean):
    """Three jobs at once, since each waits a while for the target before it gives up."""
    plain, rescued, dropped = storages = [slowfs(rtt_us=0, quota_mb=10) for _ in range(3)]
    jobs = [alice.start_job(storage.mnt, WRITE_20_MIB, "--json", *flags)
            for storage, flags in zip(storages, [[], ["--rescue", workdir / "rescue"], []])]
    receipts = []
    for job, storage in zip(jobs, storages):
        checksum, _, job_receipt = job.wait(74).stdout.partition("\n")
        receipt = {**json.loads(job_receipt), "checksum": checksum}
        assert "big" in receipt["error"]["message"] and "quota" in receipt["error"]["message"]
        assert "warning" in job.stderr and f"canny commit {receipt['id']}" in job.stderr
        assert receipt["outcome"] == "stalled" and receipt["kept_in"] in job.stderr
        assert visible(storage.back) == []
        receipts.append(receipt)
    assert [row["state"] for row in listed(alice)] == ["stalled"] * 3

    alice.canny("export", receipts[0]["id"], workdir / "copy")
    assert alice.sh("sha1sum <copy/big").stdout.strip() == receipts[0]["checksum"]

    alice.canny("rollback", receipts[2]["id"])
    assert names(dropped.back) == []

    plain.lift_quota()
    assert "committed 1 entry (21 MB)" in alice.canny("commit", receipts[0]["id"]).stderr
    assert names(scratch) == []

    rescued.lift_quota()
    shutil.rmtree(alice.home / ".local")
    done = alice.canny("commit", receipts[1]["id"], "-t", rescued.mnt, "--from", receipts[1]["kept_in"])
    assert f"committed {receipts[1]['id']} to" in done.stderr
    assert names(workdir / "rescue") == []

    for storage, receipt in zip((plain, rescued), receipts):
        assert alice.sh("sha1sum <big", cwd=storage.back).stdout.strip() == receipt["checksum"]
    assert_clean(plain.back, rescued.back)


def test_a_job_outlasts_a_full_quota(alice, slowfs, assert_clean):
    storage = slowfs(rtt_us=0, quota_mb=10)
    job = start_waiting(alice, storage.mnt, WRITE_20_MIB).wait_for("quota")
    storage.lift_quota()
    job.proceed().wait()
    assert alice.sh("sha1sum <big", cwd=storage.back).stdout == job.stdout.splitlines(keepends=True)[0]
    assert_clean(storage.back)


def test_a_full_disk_keeps_the_transaction_until_there_is_room(alice, small_disk, scratch, assert_clean):
    target = alice.mkdir(small_disk("ext4", 32 * MIB) / "out")
    alice.sh(f"head -c {24 * MIB} /dev/zero >../ballast; echo old >big", cwd=target)
    job = alice.job(target, f"{WRITE_20_MIB}; seq 9999 >late", status=74)
    assert "No space left" in job.stderr and (target / "big").read_text() == "old\n"
    (target.parent / "ballast").unlink()
    [row] = listed(alice)
    alice.sh(row["next"])
    assert alice.sh("sha1sum <big", cwd=target).stdout == job.stdout
    assert {output["path"] for output in alice.canny("show", row["id"], "--json").json()["outputs"]} == {"big", "late"}
    assert_clean(target)


@pytest.mark.long
def test_a_stalled_transaction_whose_scratch_is_gone_publishes_nothing(alice, slowfs, scratch):
    storage = slowfs(rtt_us=0, quota_mb=10)
    alice.job(storage.mnt, WRITE_20_MIB, status=74)
    [row] = listed(alice)
    assert f"discard: canny rollback {row['id']}" in alice.canny("commit", row["id"], status=74).stderr
    erase(scratch)
    storage.lift_quota()
    assert alice.canny("commit", row["id"], status=None).status != 0
    assert visible(storage.back) == []
    alice.canny("rollback", row["id"])
    assert litter(storage.back) == []


def test_status_shows_the_backlog_of_a_slow_target(alice, slowfs, workdir):
    storage = slowfs(mbps=4)
    job = alice.start_job(storage.mnt, f"head -c {20 * MIB} /dev/urandom | tee big >{workdir}/expected")

    def backlog():
        rows = [row["statistics"] for row in listed(alice, storage.back) if row["statistics"]]
        return rows and rows[0]["backlog_bytes"] > 0 and rows[0]["scratch_bytes"] > 0
    wait_until(backlog)
    assert job.popen.poll() is None and visible(storage.back) == []
    assert " MB " in alice.canny("status", storage.back).stdout
    job.wait()
    assert (storage.back / "big").read_bytes() == (workdir / "expected").read_bytes()
