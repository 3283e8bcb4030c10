"""Local and shared capture of a target that has content: what is copied in, and what is then committed."""
import os
import re
import shlex
import subprocess

import pytest

from support import MIB, PROJECT_GID, assert_same_tree, names, snapshot, wait_until
from support.directory_capture import LocalCaptureUser, SharedCaptureUser
from support.nfs import ON_NFS
from support.transactions import listed, start_paused, visible, wait_until_shipped

OLD_TREE = r"""
    mkdir -p a/b empty locked/inner; seq 400000 >a/long; : >a/none; echo odd >$'a/\xff\n'; seq 9 >a/b/c; seq 5 >top
    seq 20 >linked; ln linked a/b/link; ln -s ../nowhere a/dangling; mkfifo a/fifo; echo 1 >locked/inner/f
    truncate -s 1G sparse; echo middle | dd of=sparse bs=1M seek=5 conv=notrunc status=none
    echo 1 >program; chmod 4755 program; setfattr -n user.note -v one a a/long; setfacl -m "u:$(id -u):r" a/b a/none
    setfacl -m "d:g:$(id -g):rx" empty; chmod 555 locked/inner locked; chmod 444 top
    find . -exec touch -h -d @1000000000.5 {} +"""
# Prints all that a job can find out about the entries.
DESCRIBE = r"""find . -mindepth 1 -printf '%p %y %m %u %g %n %T@ %l\n' -type f -printf '%p %s\n' | sort
               find . -type f -size -9M -exec cksum {} + | sort; head -c 6M sparse | cksum
               test "$(du -k sparse | cut -f1)" -lt 99; getfattr -dm - a a/long a/b a/none empty locked"""
CHANGES = {
    "bytes": """echo new >a/long; echo more >>a/b/c; echo patched 1<>linked; : >program; echo 1 >>a/none
                echo x | dd of=sparse bs=1M seek=9 conv=notrunc status=none""",
    "same-size-and-mtime": "for f in a/long linked; do printf X 1<>$f; touch -d @1000000000.5 $f; done",
    "grown-but-no-append": "{ echo 0; seq 2 20; } >a/b/c; { echo 0; seq 2 30; } >linked; truncate -s 9M a/long",
    "attributes": """chmod 600 a/long; chmod 700 a/b; chmod 640 linked; touch -h -d @5 top a/dangling empty
                     setfattr -x user.note a; setfattr -n user.new -v 1 a/b/c; setfacl -b a/none; chmod 0 program""",
    "renames": """mv a/b b; mv a b/a; mkdir -p new/deep; mv b/c new/deep; echo 1 >new/f; mv top t; mv linked top
                  mv t linked; ln top new/third; rm b/link; mv -T empty b/a/renamed; echo 1 >b/a/renamed/inherits""",
    "types": """rm -f top a/dangling a/fifo; mkdir top; echo 1 >top/f; ln -s other a/dangling; ln -s x a/fifo
                rm -r a/b; echo file >a/b; rmdir empty; mkdir empty""",
    "removals": "chmod -R u+w .; rm -rf a locked top",
    "locked": """chmod u+w locked locked/inner top; echo 2 >locked/inner/g; echo 3 >locked/inner/f; echo 4 >top
                 mkdir -p new/closed; echo 5 >new/closed/f; ln new/closed/f twin; chmod 0 new/closed top a/b
                 chmod 555 locked locked/inner new .""",
}


@pytest.fixture(params=["local", "shared"])
def mode(request):
    return request.param


@pytest.fixture
def user(mode, alice, login):
    return LocalCaptureUser(alice) if mode == "local" else SharedCaptureUser(login.user)


def identities(top):
    """What any rewrite of an entry would change. Staging changes the times of directories."""
    statuses = {name: os.lstat(top / name) for name in names(top)}
    return {name: (status.st_ino, *(status.st_mtime_ns, status.st_ctime_ns) * (not (top / name).is_dir()))
            for name, status in statuses.items()}


def test_the_job_sees_all_content_and_only_its_own_file_is_committed(user, alice, target, assert_clean):
    alice.sh(OLD_TREE, cwd=target)
    expected, before = alice.sh(DESCRIBE, cwd=target).stdout, identities(target)
    done = user.job(target, f"{DESCRIBE}; : >>a/long; mv top t; mv t top; echo 1 >a/b/result")
    assert done.stdout == expected and "committed 1 entry" in done.stderr
    after = identities(target)
    assert after.pop("a/b/result") and after == before
    assert_clean(target)


@pytest.mark.parametrize("script", CHANGES.values(), ids=CHANGES.keys())
def test_changes_give_the_result_of_a_direct_run(user, alice, workdir, target, script, assert_clean):
    direct = alice.mkdir(workdir / "direct")
    for top in direct, target:
        alice.sh(OLD_TREE, cwd=top)
    alice.sh(script, cwd=direct)
    user.job(target, script)
    trees = [snapshot(top, times=True) for top in (target, direct)]
    for name, entry in trees[1].items():
        if entry["mtime"] > 10**18 + 10**9 or (entry["type"] == "d" and entry["mtime"] > 10**18):
            del entry["mtime"]
    assert_same_tree(*trees)
    assert_clean(target)


def test_moved_entries_keep_their_inodes_and_an_append_stays_one(user, alice, target):
    alice.sh(OLD_TREE, cwd=target)
    before = identities(target)
    job = start_paused(user, target, "mkdir -p new/d; mv a new/d; echo mine >>new/d/a/b/c; chmod 600 program", "")
    job.proceed().wait()
    after = identities(target)
    for old, new in ("a", "new/d/a"), ("a/b/c", "new/d/a/b/c"), ("program", "program"):
        assert after[new][0] == before[old][0]
    assert after["new/d/a/long"] == before["a/long"]


def test_a_file_that_has_grown_much_is_replaced_unless_it_has_links(user, alice, target):
    alice.sh("echo old | tee single >linked; ln linked twin", cwd=target)
    before = identities(target)
    user.job(target, "seq 2500000 | tee -a single >>linked")
    assert [identities(target)[name][0] == before[name][0] for name in ("single", "linked")] == [False, True]
    alice.sh("for f in single twin; do { echo old; seq 2500000; } | cmp - $f; done", cwd=target)


def test_a_new_file_with_a_removed_ones_inode_number_is_not_taken_for_it(user, alice, workdir, target):
    """ext4 gives the number to the very next file. A patch in place would change the link outside the target."""
    alice.sh(f"echo old >f; ln f {workdir}/outside", cwd=target)
    user.job(target, "rm f; echo new >f")
    assert ((target / "f").read_text(), (workdir / "outside").read_text()) == ("new\n", "old\n")
    alice.sh(f"ln -f f {workdir}/outside", cwd=target)
    user.job(target, "echo both >f")
    assert (workdir / "outside").read_text() == "both\n"


@pytest.mark.parametrize("mode, kind", [("local", "ext4"), ("local", "tmpfs"), ("shared", "tmpfs")])
def test_a_store_to_a_mapped_copy_is_found(user, alice, small_disk, target, mode, kind):
    """On tmpfs, a store to a page that was read moves no time."""
    disk = small_disk(kind, 16 * MIB)
    target = target if mode == "local" else alice.mkdir(disk / "target")
    alice.sh("echo old >f", cwd=target)
    program = 'import mmap, os; m = mmap.mmap(os.open("f", os.O_RDWR), 0); m[0]; m[0:3] = b"new"'
    user.job(target, f"python3 -Sc '{program}'", *[f"--scratch={disk}"] * (mode == "local"))
    assert (target / "f").read_text() == "new\n"


def test_other_peoples_changes_survive_or_are_a_conflict(user, alice, target):
    def run(mine, theirs, status):
        alice.sh("rm -rf d; mkdir d; for f in a b log; do echo old >d/$f; done", cwd=target)
        job = start_paused(user, target, mine, "")
        alice.sh(theirs, cwd=target)
        job.proceed().wait(status)
        if status != 0:
            user.canny("rollback", job.id)
        return {name: (target / "d" / name).read_text() for name in visible(target / "d")}
    assert run("echo mine >d/a; echo mine >>d/log", "echo theirs | tee d/b d/c >>d/log", 0) == {
        "a": "mine\n", "b": "theirs\n", "c": "theirs\n", "log": "old\ntheirs\nmine\n"}
    assert run("echo mine >d/a", "echo theirs >d/a", 75)["a"] == "theirs\n"
    assert run("rm d/a", "echo theirs >d/a", 75)["a"] == "theirs\n"
    assert run("rm -r d", "echo theirs >d/c", 75)["c"] == "theirs\n"


def test_a_colleagues_entries_allow_what_they_do_in_a_direct_run(user, alice, bob, workdir):
    script = """cat read theirs/f; echo x >>read || echo denied; touch theirs/new || echo denied
                echo new >group; echo more >>open/log; rm -f replaced; echo mine >replaced
                mv read moved; touch open/f"""
    tops, said = [alice.mkdir(workdir / name, 0o2775, PROJECT_GID) for name in ("direct", "project")], []
    for top, run in zip(tops, (lambda: alice.sh(script, cwd=tops[0]), lambda: user.job(tops[1], script))):
        bob.sh("""mkdir theirs; mkdir -m 2775 open
                  for f in read group replaced theirs/f open/log; do echo bob >$f; done
                  chmod 664 group open/log; echo 1 >program; chmod 4755 program""", cwd=top)
        said.append(run().stdout)
    assert said[0] == said[1] == "bob\nbob\ndenied\ndenied\n"
    assert_same_tree(*tops)
    assert user.job(tops[1], "find program -perm /4000").stdout == ""


def test_hold_show_export_and_a_later_commit_have_only_the_changes(user, alice, workdir, target, assert_clean):
    alice.sh("mkdir d; for f in kept changed gone log; do echo old >d/$f; done", cwd=target)
    other = alice.job(target, "echo other >d/other", "--hold").stdout.strip()
    job = start_paused(user, target, """test -z "$(find . -name '.canny-*')"; mkdir new; echo 1 >new/f; rm d/gone
                                        echo changed >d/changed; echo more >>d/log""", "", "--hold")

    def shown():
        return {each["path"] for each in user.canny("show", job.id, "--json").json()["outputs"]}
    wait_until(lambda: {"d/changed", "new", "new/f"} <= shown(), what="the output of the running job")
    assert "d/kept" not in shown()
    job.proceed().wait()
    assert shown() == {"d/changed", "d/gone", "d/log", "new", "new/f"}
    user.canny("export", job.id, workdir / "exported")
    assert names(workdir / "exported") == ["d", "d/changed", "d/log", "new", "new/f"]
    assert (workdir / "exported/d/log").read_text() == "old\nmore\n" and (target / "d/changed").read_text() == "old\n"
    user.canny("commit", job.id)
    alice.canny("commit", other)
    assert names(target) == ["d", "d/changed", "d/kept", "d/log", "d/other", "new", "new/f"]
    assert (target / "d/changed").read_text() == "changed\n"
    assert_clean(target)


def test_a_retry_starts_from_the_target_as_it_is_then(user, alice, target, assert_clean):
    alice.sh("echo old >f", cwd=target)
    job = start_paused(user, target, "[ ! -e theirs ] || { cat f theirs >both; exit; }; echo spoilt >f", "exit 1",
                       "--retries=1")
    alice.sh("echo theirs >theirs", cwd=target)
    job.proceed().wait()
    assert (target / "both").read_text() == "old\ntheirs\n"
    assert_clean(target)


def test_a_copy_may_get_a_temporary_name(alice, target):
    alice.sh("mkdir d; for f in replaced dropped d/f; do echo old >$f; done", cwd=target)
    alice.job(target, "echo new >.draft; mv .draft replaced; mv dropped .dropped; mv d .d", "--capture=local",
              "--temp=.*")
    assert names(target) == ["replaced"] and (target / "replaced").read_text() == "new\n"


def test_inputs_and_their_mount_points_are_no_change(user, alice, workdir, target, assert_clean):
    alice.sh("mkdir -p d/in; echo 1 >d/in/f; echo 2 >d/file; touch -d @9 d; echo 3 >../source", cwd=target)
    before = identities(target)
    job = start_paused(user, target, "cat d/in/f d/file d/new/place >result; sleep 0.5", "", "--input=d/in",
                       "--input=d/file", f"--stage-in={workdir}/source:d/new/place")
    assert "committed 1 entry" in job.proceed().wait().stderr and (target / "result").read_text() == "1\n2\n3\n"
    assert before.items() < identities(target).items() and names(target) == [*before, "result"]
    assert_clean(target)


def test_a_log_below_the_top_stays_on_the_target(alice, target):
    alice.sh("""mkdir logs; echo old >logs/earlier
                canny run -q --capture=local -- sh -c 'ls logs; echo by name >>logs/now' >logs/now""", cwd=target)
    assert (target / "logs/now").read_text() == "earlier\nby name\n"


def suggested_options(refusal):
    return shlex.split(re.search(r"add (--(?:canny-)?input.*?); or", refusal)[1])


def test_options_that_would_not_be_enough_are_not_suggested(user, alice, target):
    alice.sh("truncate -s 1G f{1..30}", cwd=target)
    refusal = user.job(target, "true", status=64).stderr
    assert "into one directory" in refusal and "input=" not in refusal and "--input" not in refusal


def test_too_much_content_is_refused_with_options_that_work(user, alice, target, assert_clean):
    alice.sh("mkdir 'big data%j'; truncate -s 9G 'big data%j/f'; truncate -s 11G huge; seq 9 >small", cwd=target)
    alice.sh("truncate -s 3G 'big data%j/g'", cwd=target)
    refusal = user.job(target, "touch ../started", status=64).stderr
    assert "more than 10 GB; the largest entries are big data%j (13 GB), huge (12 GB)" in refusal
    assert "small" not in refusal and not (target.parent / "started").exists()
    assert_clean(target)
    before = identities(target)
    done = user.job(target, "stat -c %s big*/g huge; cp small result", *suggested_options(refusal))
    assert done.stdout.split() == [str(3 << 30), str(11 << 30)] and "committed 1 entry" in done.stderr
    assert before.items() <= identities(target).items()


def test_too_many_entries_are_refused(alice, small_disk):
    target = alice.mkdir(small_disk("tmpfs", 16 * MIB) / "target")
    subprocess.run(["mount", "-o", "remount,nr_inodes=200000", target.parent], check=True)
    alice.sh("mkdir many; cd many; seq 100001 | xargs touch", cwd=target)
    refusal = alice.job(target, "true", "--capture=local", status=64).stderr
    assert "more than 100,000 entries; the largest entries are many" in refusal
    alice.job(target, "test -e many/9", "--capture=local", *suggested_options(refusal))


def test_what_does_not_fit_in_scratch_is_refused(alice, target, small_disk):
    alice.sh("head -c 9M /dev/urandom >f", cwd=target)
    for flag in "--scratch-limit=4M", f"--scratch={small_disk('tmpfs', 4 * MIB)}":
        assert "does not fit in scratch" in alice.job(target, "true", "--capture=local", flag, status=64).stderr


@pytest.mark.parametrize("preparation, problem", [
    ("mkdir -m 700 d/x", "is not readable for you"),
    ("install -m 600 /etc/passwd d/x", "is not readable for you"),
    ("mknod d/x c 1 3", "is a device"),
    ("chown root d; chmod 1777 d; touch d/x", "is another user's entry in another user's sticky directory"),
    ("mkdir -m 2777 d/x", "is setgid, and you are not in its group"),
    ("install -d -o alice d/x ../other; mount --bind ../other d/x", "is a mount point")],
    ids=["directory", "file", "device", "sticky", "setgid", "mount"])
def test_an_entry_that_cannot_be_imitated_is_refused(user, alice, root, target, preparation, problem, assert_clean):
    alice.mkdir(target / "d")
    root.sh(preparation, cwd=target)
    try:
        refusal = user.job(target, "echo started", status=64)
        assert f"d/x {problem}" in refusal.stderr and refusal.stdout == ""
        user.job(target, "touch result", *suggested_options(refusal.stderr))
    finally:
        root.run("umount", target / "d/x", status=None)
    assert_clean(target)


def test_a_rewritten_file_ships_while_the_job_runs_and_is_no_more_open_than_it(alice, target):
    alice.sh("seq 9 >f", cwd=target)
    job = start_paused(LocalCaptureUser(alice), target, "chmod 600 f; echo secret >f", "")
    assert wait_until_shipped(target, "secret").stat().st_mode & 0o777 == 0o600
    job.proceed().wait()
    assert (target / "f").read_text() == "secret\n"


def test_changes_to_copies_are_saved_when_the_target_is_out(alice, slowfs, new_processes, assert_clean):
    storage = slowfs(rtt_us=0)
    alice.sh("mkdir d; for f in rewritten grown gone moved; do echo old >d/$f; done", cwd=storage.mnt)
    job = start_paused(LocalCaptureUser(alice), storage.mnt, "true",
                       "cd d; echo new >rewritten; echo more >>grown; rm gone; mv moved ..", "--give-up-after=5s")
    storage.hang()
    try:
        assert f"canny commit {job.id}" in job.proceed().wait(74, timeout=60).stderr
    finally:
        storage.resume()
    wait_until(lambda: not new_processes(), what="the helper to end")
    alice.canny("commit", job.id)
    assert {name: (storage.back / name).read_text() for name in names(storage.back)[1:]} == {
        "d/grown": "old\nmore\n", "d/rewritten": "new\n", "moved": "old\n"}
    assert_clean(storage.back)


@pytest.mark.parametrize("mode", ["shared"])
def test_the_shared_directorys_files_are_published_by_rename(user, alice, target):
    alice.sh("mkdir d; echo old >d/changed", cwd=target)
    said = user.job(target, "echo new >d/changed; mkdir d/new; echo 1 >d/new/f; stat -c %i d/changed d/new d/new/f")
    assert said.stdout.split() == [str((target / name).stat().st_ino) for name in ("d/changed", "d/new", "d/new/f")]
    assert listed(user, target) == []


@ON_NFS
def test_the_copies_are_fresh_on_real_nfs(nfs):
    nfs.alice.sh("mkdir -p deep/d; for f in grown replaced gone; do echo old >deep/d/$f; done", cwd=nfs.back)
    nfs.alice.sh("ls -l deep/d; cat deep/d/*", cwd=nfs.mnt)
    nfs.alice.sh("echo more >>grown; echo another >new; mv new replaced; rm gone; echo 1 >added",
                 cwd=nfs.mnt2 / "deep/d")
    job = nfs.alice.job(nfs.mnt, "cd deep/d; cat *; echo mine >grown; rm replaced", "--capture=local")
    assert job.stdout == "1\nold\nmore\nanother\n" and nfs.read(nfs.back / "deep/d/grown") == "mine\n"
    assert nfs.names(nfs.back / "deep/d") == ["added", "grown"]
