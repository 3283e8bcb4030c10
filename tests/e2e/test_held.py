"""commit, rollback, status, show and export, and how they find a transaction."""
import json
import os
import pty
import shutil
import signal
import subprocess

import pytest

from support import MIB, assert_same_tree, litter, names, snapshot, wait_until
from support.transactions import hold, kill_all, listed, start_waiting


def test_a_held_transaction_is_hidden_until_it_is_committed(alice, target, assert_clean):
    held = alice.job(target, "mkdir d; echo result >d/f", "--hold")
    name = held.stdout.splitlines()[-1]
    assert f"keep: canny commit {name}    discard: canny rollback {name}" in held.stderr
    assert all(entry.startswith(".canny-") for entry in os.listdir(target))
    assert [(row["id"], row["state"], row["next"]) for row in listed(alice)] == [(name, "held", f"canny commit {name}")]

    assert "added    d/f" in alice.canny("commit", name, "--dry-run").stdout
    assert not (target / "d").exists()
    assert f"committed 2 entries (7 B) to {target}" in alice.canny("commit", name[:5]).stderr
    assert (target / "d/f").read_text() == "result\n"
    assert listed(alice) == []
    assert_clean(target)


def test_ending_twice_is_harmless_but_not_in_both_ways(alice, target, assert_clean):
    kept, dropped = hold(alice, target, "echo 1 >kept"), hold(alice, target, "echo 2 >dropped")
    for _ in range(2):
        assert alice.canny("commit", kept, "--json").json()["outcome"] == "committed"
        assert alice.canny("rollback", dropped, "--json").json()["outcome"] == "rolled_back"
    assert "has been committed" in alice.canny("rollback", kept, status=64).stderr
    assert "has been rolled back" in alice.canny("commit", dropped, status=64).stderr
    assert names(target) == ["kept"]
    assert_clean(target)


def test_the_target_is_enough_without_the_index(alice, target):
    name = hold(alice, target, "echo 1 >f")
    shutil.rmtree(alice.home / ".local")
    error = alice.canny("commit", name, "--json", status=64).json()
    assert error["exit_status"] == 64 and "-t DIR" in error["error"]["hint"]
    assert listed(alice, target)[0]["next"] == f"canny commit {name} -t {target}"
    alice.canny("show", f".canny-{name}", cwd=target)
    alice.canny("commit", name, "-t", target)
    assert names(target) == ["f"]


def test_an_unwritable_index_fails_no_job(alice, workdir):
    target = alice.mkdir(workdir / "it's here")
    alice.home.chmod(0o500)
    advice = alice.job(target, "echo 1 >f", "--hold").stderr.split("keep: ")[1].split("    discard")[0]
    alice.sh(advice)
    assert names(target) == ["f"]


def test_slurm_job_ids_find_transactions(alice, target):
    def task(number):
        return {"SLURM_JOB_ID": 900 + number, "SLURM_ARRAY_JOB_ID": 812, "SLURM_ARRAY_TASK_ID": number}
    alice.sh("echo 1 >one; echo 2 >two; echo 3 >three")
    ids = [alice.canny("cp", "--hold", source, target, env=env).stdout.strip()
           for source, env in [("one", task(1)), ("two", task(17)), ("three", {"SLURM_JOB_ID": 8120})]]
    named = alice.canny("commit", "812", "--dry-run").stdout
    assert [each in named for each in ids] == [True, True, False]
    alice.canny("commit", "812_1")
    alice.canny("rollback", "812_17", "-t", target, env={"XDG_STATE_HOME": "/nonexistent"})
    alice.canny("commit", "8120")
    assert names(target) == ["one", "three"]
    assert alice.canny("show", "812_1", "--json").json()["transaction"]["id"] == ids[0]


def test_a_hidden_name_stands_for_its_transaction(alice, target):
    name = hold(alice, target, "echo 1 >f")
    hidden = list(target.iterdir())
    assert len(hidden) == 2
    for path in hidden:
        assert alice.canny("show", f"{path}/", "--json").json()["transaction"]["id"] == name


def test_an_id_and_a_directory_are_told_apart(alice, target):
    name = hold(alice, target, "echo 1 >f")
    assert f"'canny status {target}' lists" in alice.canny("commit", target, status=64).stderr
    assert f"canny recover {target}" in alice.canny("recover", name, status=74).stderr
    assert "no transaction or array" in alice.canny("status", "nowhere", status=74).stderr


def test_status_needs_no_working_directory(alice, target):
    name = hold(alice, target, "echo 1 >f")
    assert name in alice.sh("mkdir gone; cd gone; rmdir ../gone; canny status").stdout


def test_resubmit_advises_a_rollback_only_while_there_is_something_to_discard(alice, target):
    name = hold(alice, target, "echo 1 >f")
    assert f"canny rollback {name}" in alice.canny("resubmit", name, status=64).stderr
    alice.canny("commit", name)
    assert "canny rollback" not in alice.canny("resubmit", name, status=64).stderr


def test_old_holds_are_cleared(alice, target, assert_clean):
    held = {hold(alice, target, f"echo 1 >{name}") for name in "ab"}
    running = start_waiting(alice, target, "echo 1 >c")
    assert alice.canny("rollback", "--older-than", "1h", "-t", target, "--json").json()["transactions"] == []
    plan = alice.canny("rollback", "--older-than", "0s", "--dry-run", "--json").json()
    assert {row["id"] for row in plan["transactions"]} == held and len(listed(alice)) == 3
    alice.canny("rollback", "--older-than", "0-00:00:00", "-t", target)
    running.proceed().wait()
    assert names(target) == ["c"]
    assert "--older-than: '7' is not a length" in alice.canny("rollback", "--older-than", "7", status=64).stderr
    assert_clean(target)


def test_a_running_transaction_is_never_displaced(alice, target):
    running = start_waiting(alice, target, "echo 1 >f")
    [row] = listed(alice)
    assert (row["state"], row["next"]) == ("running", None)
    for command in ("commit", "rollback"):
        for flag in ("--force", "--dry-run"):
            alice.canny(command, row["id"], flag, status=75)
    assert "running; left alone" in alice.canny("recover", "--force", target).stdout
    running.proceed().wait()
    assert names(target) == ["f"]


def test_a_dry_run_needs_force_where_the_real_thing_does(alice, root, target):
    elsewhere = root.start("unshare", "--uts", "--mount", "sh", "-c",
                           "hostname far; cat /proc/sys/kernel/random/uuid >boot; chmod 644 boot; "
                           "mount --bind boot /proc/sys/kernel/random/boot_id; "
                           f"exec setpriv --reuid={alice.uid} --regid={alice.gid} --init-groups "
                           f"canny extract - -C {target}", stdin=subprocess.PIPE)
    [row] = wait_until(lambda: [row for row in listed(alice, target) if row["job"]])
    kill_all(elsewhere)
    words = [row["id"], "-t", target, "--dry-run"]
    assert "perhaps running" in alice.canny("rollback", *words, status=75).stderr
    assert "would roll back" in alice.canny("rollback", *words, "--force").stdout
    assert "never finished" in alice.canny("commit", *words, "--force", status=64).stderr


def test_a_start_reports_what_was_left(alice, target):
    held = hold(alice, target, "echo 1 >a")
    kill_all(start_waiting(alice, target, "echo 1 >b"))
    report = alice.job(target, "true").stderr
    assert f"is held in this target; next: canny commit {held}" in report
    assert f"is dead in this target; next: canny recover {target}" in report
    assert alice.job(target, "true", "--quiet").stderr == ""

    for flags in (["--dry-run"], []):
        results = alice.canny("recover", target, "--json", *flags).json()["transactions"]
        assert [row["result"] for row in results] == ["held", "rolled_back"]
    assert [row["id"] for row in listed(alice)] == [held]


def test_a_start_rolls_back_its_own_dead_attempt(alice, target, assert_clean):
    def start(job, attempt):
        variables = {"SLURM_JOB_ID": job, "SLURM_RESTART_COUNT": attempt, "SLURMD_NODENAME": "n1", "SLURM_TASK_PID": 1}
        # An earlier attempt also has a live owner for a moment, while it is rolled back.
        earlier = {row["id"] for row in listed(alice, target)}
        process = alice.start("canny", "extract", "-", "-C", target, env=variables, stdin=subprocess.PIPE)
        wait_until(lambda: [row for row in listed(alice, target) if row["id"] not in earlier and row["job"]])
        kill_all(process)
        return process
    start(7, None)
    assert "earlier attempt" not in start(8, None).stderr
    assert "a dead earlier attempt of this job" in start(7, 1).stderr
    assert sorted(row["job"]["labels"]["slurm_job"] for row in listed(alice, target)) == ["7", "8"]


def test_a_rollback_after_a_checkpoint_does_not_claim_that_nothing_changed(alice, target):
    done = alice.job(target, "touch a; canny checkpoint; touch b; exit 3", status=3)
    assert f"{target} is as at the last checkpoint\n" in done.stderr and names(target) == ["a"]


def test_a_job_that_ends_with_a_checkpoint_does_not_claim_that_it_wrote_nothing(alice, target):
    assert "nothing more to commit" in alice.job(target, "echo 1 >f; canny checkpoint").stderr


def test_show_lists_every_output_before_and_after_the_commit(alice, target):
    alice.sh("echo old >changed; echo old >removed", cwd=target)
    name = hold(alice, target, r"echo newer >changed; rm removed; mkdir d; head -c 3000 /dev/zero >d/$'a\n\xff'")
    expected = {"changed": ("changed", "file"), "removed": ("removed", "file"), "d": ("added", "directory"),
                r"d/a\n\xff": ("added", "file")}
    for state in ("held", "committed"):
        shown = alice.canny("show", name, "--json").json()
        assert shown["version"] == 1 and shown["transaction"]["state"] == state
        assert {row["path"]: (row["change"], row["type"]) for row in shown["outputs"]} == expected
        assert 0 < shown["transfers"]["p50_seconds"] <= shown["transfers"]["p99_seconds"]
        text = alice.canny("show", name).stdout
        assert "3.0 kB" in text and r"d/a\n\xff" in text and "p99" in text
        alice.canny("commit", name)
    assert "outputs" not in alice.canny("show", name, "--json", "--summary").json()


def test_show_names_the_file_on_a_slow_drive(alice, slowfs):
    storage = slowfs(rtt_us=500, tail_every=12, tail_mbps=0.5)
    alice.sh("mkdir in; for i in $(seq 16); do head -c 200000 /dev/urandom >in/$i; done")
    name = alice.canny("cp", "in", storage.mnt / "out", "--json").json()["id"]
    shown = alice.canny("show", name, "--json").json()
    hedges = shown["receipt"]["statistics"]["hedges"]
    assert hedges > 0 or shown["transfers"]["slowest"][0]["slowdown"] > 4


def test_export_copies_a_held_transaction_and_changes_nothing(alice, target, workdir):
    alice.sh("echo old >log; echo old >untouched", cwd=target)
    name = hold(alice, target, "mkdir d; echo 1 >d/f; ln -s f d/link; echo new >>log")
    before = snapshot(target)
    assert alice.canny("export", name, workdir / "copy", "--json").json()["incomplete"] == []
    assert names(workdir / "copy") == ["d", "d/f", "d/link", "log"]
    assert (workdir / "copy/log").read_text() == "old\nnew\n"
    assert "own target" in alice.canny("export", name, target, status=64).stderr
    assert_same_tree(target, before)


def test_an_export_into_a_job_shares_its_fate_and_cannot_be_held(alice, target, workdir):
    name = hold(alice, alice.mkdir(workdir / "other"), "echo 1 >f")
    assert "cannot hold" in alice.job(target, f"canny export {name} copy --hold", status=64).stderr
    assert "when the job commits" in alice.job(target, f"canny export {name} copy").stderr
    assert names(target) == ["copy", "copy/f"]


@pytest.mark.parametrize("fate", ["running", "dead"])
def test_export_marks_unfinished_files(alice, target, workdir, fate):
    job = start_waiting(alice, target, f"echo 1 >whole; exec 3>part; head -c {48 * MIB} /dev/zero >&3; sync part")
    [row] = listed(alice)
    wait_until(lambda: len(alice.canny("show", row["id"], "--json").json()["outputs"]) == 2)
    if fate == "dead":
        kill_all(job)
        assert f"canny export {row['id']} DIR" in alice.canny("status").stdout
    receipt = alice.canny("export", row["id"], workdir / "copy").stderr
    assert "exported 2 entries" in receipt and "part: unfinished" in receipt
    assert names(workdir / "copy") == ["part.incomplete", "whole"]
    assert (workdir / "copy/whole").read_text() == "1\n"


def test_a_damaged_manifest_is_reported_and_kept(alice, target):
    name = hold(alice, target, "for i in $(seq 50); do echo $i >f$i; done")
    manifest = max((target / f".canny-{name}").iterdir(), key=lambda path: path.stat().st_size)
    with open(manifest, "r+b") as file:
        file.seek(100)
        file.write(b"garbage")
    before = snapshot(target)
    assert listed(alice)[0]["state"] == "damaged"
    for command in (["commit", name], ["show", name], ["recover", target]):
        alice.canny(*command, status=65)
    assert_same_tree(target, before)


@pytest.mark.parametrize("columns", [50, 120])
def test_a_terminal_gets_a_bar_and_ctrl_c_rolls_back(alice, slowfs, assert_clean, columns):
    storage = slowfs(mbps=2)
    alice.sh(f"head -c {32 * MIB} /dev/urandom >big")
    master, slave = pty.openpty()
    copy = alice.start("sh", "-c", f"stty cols {columns}; exec canny cp big {storage.mnt} 2>&0", stdin=slave,
                       env={"TERM": "xterm"})
    screen = b""
    while b"to ship" not in screen:
        assert b"committed" not in screen
        screen += os.read(master, 4096)
    copy.send_signal(signal.SIGINT)
    copy.wait(-signal.SIGINT)
    screen += os.read(master, 4096)
    assert b"% 1 entry (34 MB)" in screen and b"\x1b[K\rcanny: interrupted" in screen
    assert names(storage.back) == []
    assert_clean()


def test_ctrl_c_in_the_final_drain_keeps_a_jobs_output(alice, slowfs, assert_clean):
    storage = slowfs(mbps=2)
    job = alice.start_job(storage.mnt, f"head -c {8 * MIB} /dev/urandom >big; echo $PPID")
    keeper = int(job.wait_for("\n").stdout)
    wait_until(lambda: not os.path.exists(f"/proc/{keeper}"))
    wait_until(lambda: listed(alice))
    job.send_signal(signal.SIGINT)
    assert "keep: canny commit" in job.wait(74).stderr
    alice.canny("commit", listed(alice)[0]["id"])
    assert (storage.back / "big").stat().st_size == 8 * MIB
    assert_clean(storage.back)


def test_receipts_are_private_and_bounded(alice, target):
    receipts = alice.home / ".local/state/canny/receipts"
    first = alice.job(target, "echo 1 >f", "--json").json()["id"]
    [receipt] = receipts.iterdir()
    assert (receipt.stat().st_mode & 0o777, receipts.stat().st_mode & 0o777) == (0o600, 0o700)
    for number in range(1200):
        (receipts / f"{number:011}.000000-a{number:011}-none-100.gz").write_text("damaged")
    second = alice.job(target, "echo 2 >f", "--json").json()["id"]
    assert len(os.listdir(receipts)) == 1000
    assert [row["id"] for row in json.loads(alice.canny("status", "--json").stdout)["recent"]] == [first, second]

    (receipts / f"{5000:011}.000000-b00000000000-none-{64 * MIB}.gz").touch()
    alice.job(target, "echo 3 >f")
    assert len(os.listdir(receipts)) == 3 and litter(target) == []


def test_the_best_number_of_workers_is_remembered_for_a_file_system(alice, slowfs):
    storage = slowfs(rtt_us=200)
    alice.sh("mkdir in; cd in; for d in $(seq 20); do mkdir $d; (cd $d; touch $(seq 55)); done")
    alice.canny("cp", "--workers=3", "in", storage.mnt / "fixed")
    assert os.listdir(alice.home / ".local/state/canny/workers") == []
    workers = alice.canny("cp", "in", storage.mnt / "auto", "--json").json()["statistics"]["workers"]
    assert f" {workers} workers were best" in alice.canny("rm", "-rv", storage.mnt / "auto").stderr
