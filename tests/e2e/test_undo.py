"""--keep-old keeps what a commit replaces and removes, and `canny undo` puts it back."""
import os
import shutil
import subprocess
import tarfile

import pytest

from rig.trees import assert_same_tree, litter, snapshot
from support import names, wait_until
from support.transactions import hold, listed, start_paused, visible

OLD_TREE = """mkdir -p dir/sub gone/deep; seq 5000 >edited
              echo 1 | tee log replaced removed moved mode dir/f gone/deep/f
              ln -s log link; ln dir/f dir/twin; setfacl -m u:bob:r replaced; chmod 555 gone/deep
              find . -exec touch -h -d @1000000000 {} +"""
CHANGES = """echo 2 >replaced; echo 2 >>log; printf X | dd of=edited bs=1 seek=100 conv=notrunc status=none
             rm removed link; mv moved dir/sub/moved; chmod 600 mode; chmod u+w gone/deep; rm -r gone
             mkdir -p new/deep; echo 2 >new/deep/f; chmod 555 new/deep; ln log new/log"""


@pytest.fixture
def start(alice, target):
    alice.sh(OLD_TREE, cwd=target)
    return snapshot(target, times=True)


def commit(user, target, script=CHANGES, *flags, **options):
    return user.job(target, script, "--keep-old=1h", "--json", *flags, **options).json()["id"]


def kept(user, *directory):
    return user.canny("status", "--json", *directory).json()["kept"]


@pytest.mark.parametrize("flags", [[], ["--capture=local"]])
def test_undo_gives_the_start_back(alice, target, start, flags, assert_clean):
    done = alice.job(target, CHANGES, "--keep-old", "1h", *flags)
    [row] = kept(alice)
    assert f"canny undo {row['id']}" in done.stderr and listed(alice) == []
    assert f"undid {row['id']}" in alice.canny("undo", row["id"][:6]).stderr
    assert_same_tree(target, start, times=True)
    assert kept(alice) == [] and "undone already" in alice.canny("undo", row["id"], status=64).stderr
    assert_clean(target)


def test_a_dry_run_lists_the_changes_and_makes_none(alice, target, start):
    name = commit(alice, target)
    before = snapshot(target, times=True)
    planned = alice.canny("undo", name, "--dry-run", "--json").json()["outputs"]
    changes = {each["path"]: each["change"] for each in planned}
    assert changes == {**dict.fromkeys(["edited", "log", "mode", "replaced"], "changed"), "moved": "moved",
                       **dict.fromkeys(["gone", "link", "removed"], "added"),
                       **dict.fromkeys(["new", "new/deep", "new/deep/f", "new/log"], "removed")}
    assert_same_tree(target, before, times=True)
    undo = alice.canny("undo", name, "--json").json()
    assert ".canny-" not in alice.canny("show", undo["id"]).stdout


def test_without_the_option_undo_says_how_to_have_it(alice, target):
    receipt = alice.job(target, "touch f", "--json").json()
    assert receipt["kept_until"] is None and litter(target) == []
    assert "--keep-old" in alice.canny("undo", receipt["id"], status=64).stderr
    assert "canny rollback" in alice.canny("undo", hold(alice, target, "touch g"), status=64).stderr


LATER_CHANGES = {
    "replaced": "echo 3 >replaced",
    "log": "echo 3 >>log",
    "edited": "cp -p edited ../copy; printf Y 1<>edited; touch -r ../copy edited",
    "removed": "echo 3 >removed",
    "mode": "chmod 640 mode",
    "dir/sub/moved": "rm dir/sub/moved",
    "moved": "echo 3 >moved",
    "new/deep/f": "setfattr -n user.a -v 1 new/deep/f",
    "new/mine": "echo 3 >new/mine",
    "gone": "mkdir gone",
}


@pytest.mark.parametrize("path", LATER_CHANGES)
def test_a_later_change_is_named_and_never_lost(alice, target, start, path, assert_clean):
    name = commit(alice, target)
    alice.sh(LATER_CHANGES[path], cwd=target)
    before = snapshot(target)
    for flags in (["--dry-run"], []):
        done = alice.canny("undo", name, "--json", *flags, status=75)
        assert path in [each["path"] for each in done.json()["error"]["conflicts"]]
        assert f"canny undo {name} --on-conflict=theirs" in done.stderr
    assert_same_tree(target, before)
    alice.canny("undo", name, "--on-conflict=theirs")
    after, key = snapshot(target, ignore=["links"]), path.encode()
    assert after.get(key) == (before.get(key) and {k: v for k, v in before[key].items() if k != "links"})
    assert (target / "link").is_symlink()
    assert_clean(target)


def test_mine_discards_the_later_changes(alice, target, start, assert_clean):
    name = commit(alice, target)
    paths = ("replaced", "log", "removed", "mode", "moved", "new/mine", "gone")
    alice.sh("; ".join(LATER_CHANGES[path] for path in paths), cwd=target)
    alice.canny("undo", name, "--on-conflict=mine")
    assert_same_tree(target, {name: {k: v for k, v in entry.items() if k != "mtime"} for name, entry in start.items()})
    assert_clean(target)


def test_mine_does_not_put_old_bytes_into_another_version(alice, target, start):
    name = commit(alice, target)
    alice.sh("echo other >edited", cwd=target)
    assert "--on-conflict=mine" not in alice.canny("undo", name, "--on-conflict=mine", status=75).stderr


def test_both_puts_the_old_version_beside_the_changed_one(alice, target, start, assert_clean):
    name = commit(alice, target)
    alice.sh("echo 3 | tee replaced removed moved", cwd=target)
    receipt = alice.canny("undo", name, "--on-conflict=both", "--json").json()
    assert sorted(each["path"] for each in receipt["conflict_copies"]) == ["moved", "removed", "replaced"]
    for each in receipt["conflict_copies"]:
        assert [(target / each[key]).read_text() for key in ("path", "copy")] == ["3\n", "1\n"]
    assert_clean(target)


def test_if_an_old_version_is_purged_the_new_one_stays(alice, target):
    alice.sh("echo 1 >f", cwd=target)
    name = commit(alice, target, "echo 2 >f; touch g")
    alice.sh("rm .canny-*/old-*", cwd=target)
    for flags in ([], ["--on-conflict=mine"]):
        assert "has lost its old version" in alice.canny("undo", name, *flags, status=75).stderr
    alice.canny("undo", name, "--on-conflict=theirs")
    assert names(target) == ["f"] and (target / "f").read_text() == "2\n"


def test_commits_are_undone_in_reverse_order_and_an_undo_can_be_undone(alice, target, start, assert_clean):
    first = commit(alice, target)
    second = commit(alice, target, "echo 3 >replaced; echo 3 >>log; chmod u+w new/deep; rm -r new; seq 9 1<>edited")
    alice.canny("undo", first, status=75)
    undo = alice.canny("undo", second, "--keep-old=1h", "--json").json()["id"]
    alice.canny("undo", undo)
    assert (target / "replaced").read_text() == "3\n"
    alice.canny("undo", second)
    alice.canny("undo", first)
    assert_same_tree(target, start, times=True)
    assert_clean(target)


@pytest.mark.parametrize("status", [0, 1])
def test_undo_covers_all_checkpoints(alice, target, start, status, assert_clean):
    name = commit(alice, target, f"{CHANGES}; canny checkpoint; mv dir new; echo 3 >replaced; canny checkpoint\n"
                                 f"echo 4 >>log; exit {status}", status=status)
    assert len(kept(alice)) == 1
    alice.canny("undo", name)
    assert_same_tree(target, start, times=True)
    assert_clean(target)


def test_undo_covers_all_targets_or_none(alice, target, start, workdir, assert_clean):
    other = workdir / "mine/new/other"
    alice.mkdir(workdir / "mine")
    name = commit(alice, target, f"{CHANGES}; echo 1 >{other}/f", "-t", other)
    alice.sh(f"echo 2 >{other}/f")
    assert f"{other}/f" in alice.canny("undo", name, status=75).stderr and (target / "new").exists()
    alice.canny("undo", name, "-t", other, "--on-conflict=mine")
    assert_same_tree(target, start, times=True)
    assert names(workdir / "mine") == []
    assert_clean(target)


@pytest.mark.parametrize("stored, given", [(["--keep-old=1h"], []), ([], ["--keep-old=1h"])])
def test_it_applies_to_a_later_commit(alice, target, start, stored, given):
    name = hold(alice, target, CHANGES, *stored)
    assert "canny undo" in alice.canny("commit", name, *given).stderr
    shutil.rmtree(alice.home / ".local/state/canny")
    assert kept(alice, target)[0]["next"] == f"canny undo {name} -t {target}"
    alice.canny("undo", name, cwd=target)
    assert_same_tree(target, start, times=True)


@pytest.mark.parametrize("command", ["rm -r gone dir/f", "cp ../source/. .", "extract ../a.tar -C .",
                                     "cp --move gone moved dir/sub", "cp --move ../source/. dir"])
def test_the_tools_keep_too(alice, workdir, target, start, command, assert_clean):
    source = alice.mkdir(workdir / "source")
    alice.sh("mkdir dir; echo 2 | tee replaced dir/f dir/new", cwd=source)
    with tarfile.open(workdir / "a.tar", "w") as archive:
        archive.add(source / "dir", "dir")
    sources = snapshot(source, times=True)
    name = alice.canny(*command.split(), "--json", cwd=target, env={"CANNY_KEEP_OLD": "1d"}).json()["id"]
    assert "--move" not in command or not (target / "gone").exists() or visible(source) == []
    alice.canny("undo", name)
    assert_same_tree(target, start, times=True)
    assert_same_tree(source, sources, times=True)
    assert_clean(workdir)


def test_a_move_between_file_systems_can_be_undone(alice, target, start, small_disk, assert_clean):
    disk = alice.mkdir(small_disk("tmpfs", 8 << 20) / "mine")
    name = alice.canny("cp", "--move", "--keep-old=1h", "--json", target / "gone", disk).json()["id"]
    assert (disk / "gone/deep/f").exists() and not (target / "gone").exists()
    alice.canny("undo", name)
    assert_same_tree(target, start, times=True)
    assert names(disk) == []


def test_a_directory_that_others_have_changed_keeps_its_new_time(alice, target, start):
    name = commit(alice, target)
    alice.sh("touch later dir/sub/later", cwd=target)
    alice.canny("undo", name)
    assert min(os.stat(target / path).st_mtime for path in (".", "dir/sub")) > 1e9


def test_a_kept_tree_costs_the_same_at_any_size(alice, slowfs):
    storage = slowfs(rtt_us=0)
    counts = []
    for size in (1, 60):
        alice.sh(f"mkdir -p {size}/tree/{{0..{size}}}; touch {size}/tree/{{0..{size}}}/{{a..e}}", cwd=storage.mnt)
        before = storage.counters()["round_trips"]
        removal = alice.canny("rm", "-r", "--keep-old=1d", "--json", storage.mnt / f"{size}/tree").json()
        alice.canny("undo", removal["id"])
        counts.append(storage.counters()["round_trips"] - before)
    assert counts[1] < counts[0] + 50 and len(names(storage.back / "60/tree")) == 61 * 6


def test_status_gives_the_size_and_nobody_else_can_read_it(alice, bob, target):
    alice.sh("mkdir tree; head -c 3000000 /dev/urandom >tree/f", cwd=target)
    name = alice.canny("rm", "-r", "--keep-old=1d", "--json", target / "tree").json()["id"]
    for _ in range(2):
        assert 3_000_000 <= kept(alice)[0]["bytes"] < 3_010_000
    assert [line for line in alice.canny("status", target).stdout.splitlines() if name in line and "3.0 MB" in line]
    assert [(row["user"], row["bytes"], row["next"]) for row in kept(bob, target)] == [("alice", None, None)]
    assert bob.sh("find . -type f", cwd=target, status=None).stdout == ""
    for flags in ([], ["--discard"]):
        assert bob.canny("undo", name, *flags, cwd=target, status=64).stderr.count("another user's")


@pytest.mark.parametrize("command", ["canny run -t . -- rm -r target", "canny run -t . -- mv target other",
                                     "canny rm -r target", "canny cp target copy",
                                     "canny run -t target --capture=local -- touch target/f"])
def test_what_is_kept_blocks_no_later_command(alice, workdir, command):
    target = alice.mkdir(alice.mkdir(workdir / "top") / "target")
    alice.sh("echo 1 >f", cwd=target)
    commit(alice, target, "echo 2 >f")
    assert "transaction" not in alice.sh(command, cwd=target.parent).stderr


@pytest.mark.parametrize("command", ["status .", "recover", "run -- true", "undo ID", "show ID", "rm f"])
def test_the_next_command_deletes_what_has_expired(alice, target, start, command, assert_clean):
    name = commit(alice, target, f"{CHANGES}; touch f")
    alice.sh("for old in .canny-*; do mv $old ${old%-*}-1000; done", cwd=target)
    alice.canny(*command.replace("ID", name).split(), cwd=target, status=64 if "undo" in command else 0)
    assert_clean(target)


def test_it_expires_when_its_time_is_up_but_not_while_the_job_runs(alice, target):
    job = start_paused(alice, target, "touch f; canny checkpoint", "", "--keep-old=1s")
    [row] = kept(alice, target)
    wait_until(lambda: float(alice.run("date", "+%s").stdout) > row["kept_until"])
    assert len(kept(alice, target)) == 1
    job.proceed().wait()
    wait_until(lambda: not kept(alice, target))
    assert names(target) == ["f"] and "kept only until" in alice.canny("undo", job.id, status=64).stderr


def test_discard_frees_a_full_disk(alice, small_disk, assert_clean):
    disk = alice.mkdir(small_disk("ext4", 16 << 20) / "mine")
    alice.sh("head -c 2M /dev/zero | tee a >b", cwd=disk)
    name = alice.canny("rm", "--keep-old=1d", "--json", disk / "a").json()["id"]
    alice.sh("cat /dev/zero >filler || :; i=0; while mkdir d$((++i)); do :; done", cwd=disk)
    assert "--keep-old=0" in alice.canny("rm", "--keep-old=1d", disk / "b", status=74).stderr and (disk / "b").exists()
    alice.canny("undo", name, "--discard", "--dry-run")
    assert len(kept(alice)) == 1
    alice.canny("undo", name, "--discard")
    assert_clean(disk)


@pytest.mark.parametrize("ending", [[], ["--discard"]])
def test_an_old_version_that_cannot_move_stays_in_its_directory(alice, target, ending, assert_clean):
    inner = alice.mkdir(target / "inner")
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"uid={alice.uid},mode=755", "tmpfs", inner], check=True)
    try:
        alice.sh("mkdir -p inner/tree; echo 1 | tee inner/f inner/tree/f", cwd=target)
        start = snapshot(target, times=True)
        name = commit(alice, target, "echo 2 >inner/f; rm -r inner/tree")
        assert len(litter(inner)) == 2 and visible(inner) == ["f"]
        alice.canny("undo", name, *ending)
        assert_clean(target)
        if not ending:
            assert_same_tree(target, start, times=True)
    finally:
        subprocess.run(["umount", inner], check=True)


def test_held_output_in_a_kept_tree_is_never_deleted(alice, target):
    inner = alice.mkdir(alice.mkdir(target / "tree") / "inner")
    held = hold(alice, inner, "echo result >f")
    assert "another transaction" in alice.canny("rm", "-r", "--keep-old=1d", target / "tree", status=75).stderr
    shutil.rmtree(alice.home / ".local/state/canny")
    name = alice.canny("rm", "-r", "--keep-old=1d", "--json", target / "tree").json()["id"]
    assert "another transaction" in alice.canny("undo", name, "--discard", status=75).stderr
    alice.canny("undo", name)
    alice.canny("commit", held, "-t", inner)
    assert (inner / "f").read_text() == "result\n"


def test_inside_a_job_only_the_job_can_keep(alice, target):
    assert "give --keep-old to the job" in alice.job(target, "touch f; canny rm --keep-old=1d f", status=64).stderr
    alice.job(target, "touch f; CANNY_KEEP_OLD=1d canny rm f")
    assert names(target) == []


@pytest.mark.parametrize("planted", ["touch .canny-ID-kept-0-1", "mkdir .canny-ID-kept-0", "mkdir .canny-ID+1",
                                     "touch .canny-ID+2-kept-99999999999"])
def test_names_that_another_user_makes_count_for_nothing(alice, bob, target, planted):
    target.chmod(0o1777)
    alice.sh("echo 1 >f", cwd=target)
    name = alice.canny("rm", "--keep-old=1d", "--json", target / "f").json()["id"]
    bob.sh(planted.replace("ID", name), cwd=target)
    assert [(row["id"], row["state"]) for row in kept(alice, target)] == [(name, "kept")]
    alice.canny("undo", name)
    assert (target / "f").read_text() == "1\n"


def test_a_copy_of_one_target_does_not_decide_about_the_others(alice, workdir, target, assert_clean):
    other = alice.mkdir(workdir / "other")
    name = commit(alice, target, f"touch f {other}/f", "-t", other)
    alice.run("cp", "-a", target, workdir / "copy")
    assert "only a copy" in alice.canny("undo", name, "-t", workdir / "copy", status=64).stderr
    alice.canny("undo", name, "-t", workdir / "copy", "--discard")
    assert len(kept(alice)) == 2
    assert alice.canny("undo", name, "--discard", "--json").json()["targets"] == [str(target), str(other)]
    assert_clean(workdir)


def test_the_trash_in_a_directory_never_goes_silently(alice, target, assert_clean):
    made = commit(alice, target, "mkdir d e f; touch d/x e/x f/x")
    trash = [alice.canny("rm", "--keep-old=1d", "--json", target / name / "x").json()["id"] for name in "def"]
    assert "old versions of a later commit" in alice.canny("undo", made, status=75).stderr
    assert trash[0] in alice.job(target, "rmdir d").stderr
    assert trash[1] in alice.canny("cp", "--move", target / "e", target / "g").stderr
    alice.canny("undo", made, "--on-conflict=mine")
    assert names(target) == ["g"]


def test_another_users_trash_stays_where_that_user_finds_it(alice, bob, target):
    shared = alice.mkdir(target / "shared", mode=0o777)
    bob.sh("echo 1 >f", cwd=shared)
    name = bob.canny("rm", "--keep-old=1d", "--json", shared / "f").json()["id"]
    assert "not removed" in alice.job(target, "rmdir shared; touch result").stderr
    assert listed(alice) == []
    bob.canny("undo", name)
    assert names(target) == ["result", "shared", "shared/f"]
