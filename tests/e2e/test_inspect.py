"""canny cat, diff and export PATH: looking into a transaction that is not committed."""
import json

import pytest

from support import MIB, assert_same_tree, names, snapshot, wait_until
from support.directory_capture import LocalCaptureUser, SharedCaptureUser
from support.terminal import Terminal
from support.transactions import hold, kill_all, listed, start_paused

BEFORE = """mkdir -p dir/sub gone; seq 5000 | tee patched cut >moved-and-patched
            for f in same replaced log mover removed linked twin dir/sub/f dir/log dir/out gone/f a b; do
                echo "old $f" >$f
            done; ln twin twin2"""
JOB = """mkdir new; echo new >new/f; ln new/f new/hard; ln -s ../dir2/sub new/link; echo new >replaced
         echo more | tee -a log twin >>dir/log; truncate -s 100 cut; truncate -s 9000 cut
         for f in patched moved-and-patched; do echo X | dd of=$f bs=1 seek=4100 conv=notrunc status=none; done
         mv moved-and-patched new/p; mv mover new/moved; mv dir dir2; rm -r removed gone dir2/out; ln linked linked2
         mv a c; mv b a; mv c b; truncate -s 3M sparse; echo end >>sparse"""
FILES = """same replaced log twin twin2 cut patched linked linked2 a b sparse new/f new/hard new/link/f new/p new/moved
           dir2/log dir2/sub/f""".split()
CHANGES = """moved    b -> a
moved    a -> b
changed  cut
moved    dir/ -> dir2/
changed  dir2/log
removed  dir2/out
removed  gone/
removed  gone/f
added    linked2
changed  log
added    new/
added    new/f
added    new/hard
added    new/link
moved    mover -> new/moved
moved    moved-and-patched -> new/p
changed  patched
removed  removed
changed  replaced
added    sparse
changed  twin"""


def stall(user, storage, script, *flags):
    job = start_paused(user, storage.mnt, script, "echo last >last", "--give-up-after=1s", *flags)
    storage.hang()
    job.proceed().wait(74)
    storage.resume()
    return job.id


def wait_for_output(user, name, path, text):
    wait_until(lambda: user.canny("cat", name, path, status=None).stdout == text, what=f"{path} to ship")


@pytest.mark.parametrize("how", ["held", "local", "shared", "stalled"])
def test_cat_prints_what_the_commit_then_leaves(alice, target, slurm, slowfs, how):
    if how == "stalled":
        storage = slowfs(rtt_us=0)
        target = storage.mnt
    alice.sh(BEFORE, cwd=target)
    if how == "stalled":
        name = stall(alice, storage, "touch last\n" + JOB)
    elif how == "shared":
        user = SharedCaptureUser(alice.on(slurm))
        user.job(target, JOB + "; exit 1", "--on-failure=hold", status=1)
        name = listed(alice, target)[0]["id"]
    else:
        name = hold(LocalCaptureUser(alice) if how == "local" else alice, target, JOB)

    printed = alice.canny("cat", name, *FILES)
    assert printed.stderr == ""
    for path, message in {"removed": "removes removed", "gone/f": "removes gone/f", "dir2/out": "removes dir2/out",
                          "dir2": "is a directory", "never": "never does not exist"}.items():
        refused = alice.canny("cat", name, "same", path, status=64)
        assert refused.stdout == "" and (message in refused.stderr or how in ("local", "shared") and path == "dir2/out")
    if how in ("held", "stalled"):
        assert "moves dir to dir2" in alice.canny("cat", name, "dir/sub/f", status=64).stderr
        assert alice.canny("diff", name).stdout.replace("added    last\n", "").strip() == CHANGES
    alice.canny("commit", name)
    # slowfs caches the size of each hard link separately.
    assert printed.stdout == alice.run("cat", *FILES, cwd=storage.back if how == "stalled" else target).stdout
    assert "has been committed" in alice.canny("cat", name, "same", status=64).stderr


def test_an_append_follows_what_others_have_appended_since(alice, target):
    alice.sh("echo old >log", cwd=target)
    name = hold(alice, target, "echo mine >>log")
    alice.sh("echo theirs >>log", cwd=target)
    printed = alice.canny("cat", name, "log").stdout
    alice.canny("commit", name)
    assert printed == (target / "log").read_text() == "old\ntheirs\nmine\n"


@pytest.mark.parametrize("fate", ["running", "dead"])
def test_a_job_after_a_checkpoint_shows_what_has_shipped(alice, target, fate):
    job = start_paused(alice, target, f"""echo 1 | tee early >log; canny checkpoint; echo 2 | tee -a log >late
                       exec 3>part 4>open; echo 1 >&4; head -c {48 * MIB} /dev/zero >&3; sync part""", "")
    wait_for_output(alice, job.id, "late", "2\n")
    wait_for_output(alice, job.id, "log", "1\n2\n")
    wait_until(lambda: "part  (incomplete)" in alice.canny("diff", job.id).stdout)
    if fate == "dead":
        kill_all(job)
    early = alice.canny("cat", job.id, "early")
    assert early.stdout == "1\n" and "the bytes that the target has" in early.stderr
    assert "part is incomplete" in alice.sh(f"canny cat {job.id} part | head -c 1 || true").stderr
    assert alice.canny("diff", job.id, "log").stdout.endswith(" 1\n+2\n")
    assert "has not shipped" in alice.canny("cat", job.id, "never", status=64).stderr
    assert alice.canny("diff", job.id, "--json").json()["partial"]


@pytest.mark.parametrize("fate", ["running", "dead"])
def test_a_job_shows_its_renames_removals_and_links_before_it_ends(alice, target, fate, assert_clean):
    alice.sh(BEFORE, cwd=target)
    before = snapshot(target)
    job = start_paused(alice, target, JOB, "")
    wait_until(lambda: alice.canny("diff", job.id).stdout == CHANGES + "\n")
    if fate == "dead":
        kill_all(job)
    for path, text in {"a": "old b", "new/moved": "old mover", "linked2": "old linked", "new/hard": "new",
                       "new/link/f": "old dir/sub/f", "dir2/log": "old dir/log\nmore"}.items():
        assert alice.canny("cat", job.id, path).stdout == text + "\n"
    for path in ("removed", "mover", "dir/log", "gone/f", "dir2/out"):
        alice.canny("cat", job.id, path, status=64)
    if fate == "dead":
        alice.canny("recover", target)
        assert snapshot(target).keys() == before.keys()
    else:
        job.proceed().wait(0)
    assert_clean(target)


def test_an_outdated_removal_hides_no_shipped_file(alice, target):
    alice.sh("mkdir d; touch a d/f", cwd=target)
    job = start_paused(alice, target, "rm -r a d", "mkdir d; echo result | tee a >d/f; read -r _")
    [log] = wait_until(lambda: list(target.glob(".canny-*/names")))
    outdated = log.read_bytes()
    job.proceed()
    for path in ("a", "d/f"):
        wait_for_output(alice, job.id, path, "result\n")
    kill_all(job)
    log.write_bytes(outdated)
    assert alice.canny("cat", job.id, "a", "d/f").stdout == "result\n" * 2


def test_a_running_job_no_longer_shows_a_rename_that_it_has_reversed(alice, target):
    alice.sh("touch a", cwd=target)
    job = start_paused(alice, target, "mv a b", "mv b a; read -r _")
    wait_until(lambda: alice.canny("diff", job.id).stdout == "moved    a -> b\n")
    job.proceed()
    wait_until(lambda: "->" not in alice.canny("diff", job.id).stdout)
    job.proceed().wait(0)


def test_a_path_may_be_relative_to_a_target_or_to_the_working_directory(alice, target, workdir):
    other = alice.mkdir(workdir / "other")
    alice.sh("mkdir target/sub; ln -s target alias")
    name = hold(alice, target, f"""echo top >f; echo sub | tee sub/g >sub/f; echo other | tee {other}/f >{other}/h
                ln -s {other}/h across; ln -s /etc/passwd out; ln -s loop loop""", "-t", other)
    for directory, path, text in [(workdir, "f", "top"), (workdir, "./f", "top"), (workdir, "target/f", "top"),
                                  (workdir, workdir / "alias/f", "top"), (workdir, "h", "other"),
                                  (workdir, "other/f", "other"), (workdir, "across", "other"),
                                  (target / "sub", "g", "sub"), (target / "sub", "./f", "sub"),
                                  (target / "sub", "../f", "top"), (target / "sub", "sub/f", "sub")]:
        assert alice.canny("cat", name, path, cwd=directory).stdout == text + "\n", (directory, path)
    assert "may mean" in alice.canny("cat", name, "f", cwd=target / "sub", status=64).stderr
    for path in ("out", "/etc/passwd", "../nowhere"):
        assert "outside the transaction's targets" in alice.canny("cat", name, path, status=64).stderr
    assert "symbolic links" in alice.canny("cat", name, "loop", status=74).stderr
    assert f"added    {other}/h\n" in alice.canny("diff", name).stdout
    alice.canny("export", name, "copy", "h")
    assert alice.sh("find copy -type f").stdout == f"copy{other}/h\n"


def test_a_diff_of_text_is_a_patch_and_other_files_get_one_line(alice, target, workdir):
    alice.sh("mkdir d; seq 20 | tee d/edited d/removed >outside; cp -r . ../copy", cwd=target)
    name = hold(alice, target, r"""sed -i s/^7/seven/ d/edited outside; rm d/removed; printf 'no newline' >d/added
                                   printf 'a\0b' >binary; truncate -s 1T huge""")
    before = snapshot(target)
    text = alice.canny("diff", name, "d").stdout
    assert "changed  d/edited\n--- a/d/edited\n+++ b/d/edited\n" in text and "outside" not in text
    assert alice.canny("diff", name, "binary", "huge").stdout.splitlines()[1::2] == [
        "Binary files /dev/null and b/binary differ",
        "Files /dev/null (0 B) and b/huge (1.1 TB) are too large to compare"]
    assert "cannot run diff" in alice.sh(f"PATH=/nowhere $(which canny) diff {name} d", status=74).stderr
    assert_same_tree(target, before)
    alice.canny("commit", name)
    alice.run("git", "apply", stdin=text, cwd=workdir / "copy")
    alice.sh("diff -r target/d copy/d")


def test_names_and_content_are_escaped_for_a_terminal_and_for_json(alice, target):
    name = hold(alice, target, r"printf 'a\033[2J\t\\\xff\n' >$'f\033'")
    with Terminal(alice, "canny", "diff", name, "f\033") as terminal:
        terminal.wait_for("+++ b/f\\x1b\r\n@@ -0,0 +1 @@\r\n+a\\x1b[2J\t\\\\xff\r\n")
    assert "+a\033[2J" in alice.canny("diff", name, ".").stdout
    content = r"a\x1b[2J\t\\\xff\n"
    assert alice.canny("cat", name, "f\033", "f\033", "--json").json()["files"] == 2 * [
        {"path": r"f\x1b", "size": 9, "complete": True, "content": content}]
    [change] = json.loads(alice.canny("diff", name, ".", "--json").stdout)["changes"]
    assert change.pop("diff").endswith(content)
    assert change == {"path": r"f\x1b", "change": "added", "from": None, "type": "file", "size": 9, "complete": True}


def test_an_export_of_some_paths_takes_and_refreshes_only_those(alice, target, workdir):
    alice.sh("echo old >same", cwd=target)
    job = start_paused(alice, target, "mkdir -m700 d; mkdir d/sub; echo 1 | tee d/sub/f d/sub/g d/subtle a >b",
                       "rm d/sub/g a", "--hold")
    wait_until(lambda: alice.canny("diff", job.id).stdout.count("\n") == 7)
    alice.canny("export", job.id, "peek", "d/sub/", target / "a")
    assert names(workdir / "peek") == ["a", "d", "d/sub", "d/sub/f", "d/sub/g"]
    assert (workdir / "peek/d").stat().st_mode & 0o777 == 0o700
    job.proceed().wait()
    alice.canny("export", job.id, "peek", "d/sub")
    assert names(workdir / "peek") == ["a", "d", "d/sub", "d/sub/f"]
    assert "no new data" in alice.canny("export", job.id, "none", "b", "same", status=64).stderr
    assert not (workdir / "none").exists()


def test_a_held_job_has_the_last_names_of_entries_that_it_renamed_after_they_had_shipped(alice, target, workdir):
    job = start_paused(alice, target, "mkdir dir; echo inner >dir/f; ln -s dir link; echo shipped >file",
                       "mv dir dir2; mv link link2; mv file file2", "--hold")
    wait_until(lambda: alice.canny("diff", job.id).stdout.split()[1::2] == ["dir/", "dir/f", "file", "link"])
    job.proceed().wait()
    alice.canny("export", job.id, workdir / "copy")
    assert names(workdir / "copy") == ["dir2", "dir2/f", "file2", "link2"]
