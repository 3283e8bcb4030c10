"""A target that fills up or slows down."""
import json
import shutil
import subprocess

import pytest

from rig.machine import is_sanitized
from support import KIB, MIB, assert_same_tree, litter, names, wait_until
from support.transactions import erase, hold, kill_all, listed, start_paused, start_waiting, visible, wait_until_shipped

WRITE_20_MIB = f"head -c {20 * MIB} /dev/urandom | tee big | sha1sum"


def remount(disk, option):
    subprocess.run(["mount", "-o", f"remount,{option}", disk], check=True)


def test_a_full_quota_loses_nothing(alice, slowfs, workdir, scratch, assert_clean):
    """Three jobs at once, since each waits a while for the target before it fails."""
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


@pytest.mark.parametrize("inodes", [6, 12, 25])
def test_a_target_that_is_out_of_inodes_is_given_up(alice, small_disk, inodes, assert_clean):
    disk = small_disk("tmpfs", 16 * MIB)
    remount(disk, f"nr_inodes={inodes}")
    job = alice.job(disk, "for n in {1..40}; do echo $n >f$n; done", "--give-up-after=1s", status=74, timeout=30)
    assert "No space left" in job.stderr and visible(disk) == []
    remount(disk, "nr_inodes=1000")
    alice.sh(listed(alice)[0]["next"])
    assert {name: (disk / name).read_text() for name in names(disk)} == {f"f{n}": f"{n}\n" for n in range(1, 41)}
    assert_clean(disk)


@pytest.mark.parametrize("command", ["cp source/. {}", "extract source.tar -C {}"])
def test_a_tool_gives_up_on_a_quota_on_creates(alice, slowfs, command, assert_clean):
    storage = slowfs(rtt_us=0, quota_files=10)
    alice.sh("mkdir source; for n in {1..40}; do echo $n >source/f$n; done; tar -cf source.tar -C source .")
    done = alice.sh(f"canny {command.format(storage.mnt)} --give-up-after 1s", status=74, timeout=30)
    assert "quota" in done.stderr and visible(storage.back) == []
    for row in listed(alice):
        alice.canny("rollback", row["id"])
    assert_clean(storage.back)


@pytest.mark.parametrize("edits", ["truncate -s 6M a; head -c 4M /dev/urandom >>log",
                                   "head -c 4M /dev/urandom >>log; fallocate --punch-hole -o 1M -l 2M a"])
def test_an_undo_needs_no_free_space(alice, small_disk, workdir, edits, assert_clean):
    """One edit frees blocks, and the other takes them and more."""
    disk = small_disk("tmpfs", 64 * MIB)
    alice.sh(f"mkdir old; head -c 8M /dev/urandom >old/a; echo old >old/log; cp old/* {disk}")
    held = hold(alice, disk, edits)
    remount(disk, f"size={shutil.disk_usage(disk).used + 2 * MIB + 256 * KIB}")
    assert "No space left" in alice.canny("commit", held, "--workers=1", "--give-up-after=1s", status=74).stderr
    assert [row["state"] for row in listed(alice)] == ["held"]
    alice.canny("rollback", held)
    alice.run("diff", "-r", disk, workdir / "old")
    assert_clean(disk)


def test_the_commit_of_a_stalled_job_survives_kills(alice, slowfs, workdir, assert_clean):
    """The renames and removals of what had shipped are what a second attempt must not repeat."""
    storage = slowfs(rtt_us=2000)
    target = alice.mkdir(storage.mnt / "out")
    first = "mkdir d e; for n in {1..30}; do echo $n >d/$n; done"
    second = ("for n in {1..80}; do echo new $n >e/$n; done; rm d/{1..5}; "
              "for n in {6..30}; do mv d/$n e/$n; mv e/$((n + 40)) d/$n; done")
    job = start_paused(alice, target, first, second, "--give-up-after=1s")
    wait_until_shipped(storage.back, "30")
    storage.fail()
    job.proceed().wait(74)
    storage.resume()
    for calls in range(60, 200, 40):
        enough = storage.counters()["round_trips"] + calls
        commit = alice.start("canny", "commit", job.id)
        while commit.popen.poll() is None and storage.counters()["round_trips"] < enough:
            pass
        kill_all(commit)
    alice.canny("commit", job.id)
    alice.sh(f"mkdir direct; cd direct; {first}; {second}")
    assert_same_tree(storage.back / "out", workdir / "direct")
    assert_clean(storage.back)


@pytest.mark.parametrize("limit", [30, 45, 62, 70, 100])
def test_a_lack_of_memory_is_named(alice, target, limit):
    """The lower limits stop one thread or another from starting."""
    if is_sanitized():
        pytest.skip("a sanitizer cannot start under a limit on memory")
    script = "import os\nfor n in range(10**6):\n os.makedirs(str(n // 200), exist_ok=True)\n" \
             " open(f'{n // 200}/{n:0240}', 'w').close()"
    job = alice.run("prlimit", f"--data={limit * MIB}", "canny", "run", "--workers=2", "--", "python3", "-c", script,
                    cwd=target, status=None)
    assert 0 < job.status < 128 and "memory" in job.stderr and "bad_alloc" not in job.stderr
    assert visible(target) == []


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
