"""--capture=local: the job writes to a real directory in scratch, and canny ships behind it."""
import os
import subprocess

import pytest

from support import MIB, PROJECT_GID, assert_same_tree, names, wait_until
from support.nfs import ON_NFS
from support.transactions import hold, start_paused, start_waiting, visible, wait_until_shipped

LOCAL = "--capture=local"
EVERY_KIND = r"""
    mkdir -p a/b empty locked/inner closed/inner; seq 100000 >a/long; : >a/none; echo odd >$'a/\xff\n'
    ln a/long a/b/link; ln -s ../nowhere a/dangling; mkfifo a/fifo
    truncate -s 1T sparse; echo middle | dd of=sparse bs=1M seek=5 conv=notrunc status=none
    echo 1 >program; chmod 4755 program; setfattr -n user.note -v one a a/long; setfacl -m "g:$(id -g):r" a/b a/none
    echo secret >closed/inner/unreadable; ln closed/inner/unreadable also; setfattr -n user.note -v two also
    find . -mindepth 1 -exec touch -h -d @1000000000.5 {} +
    chmod 0 also closed/inner closed; chmod 555 locked; chmod 750 .; setfattr -n user.top -v three .; touch -d @7 ."""


def test_every_kind_of_entry_arrives_as_in_a_direct_run(anyone, workdir, assert_clean):
    direct, target = anyone.mkdir(workdir / "direct"), anyone.mkdir(workdir / "target")
    anyone.sh(EVERY_KIND, cwd=direct)
    anyone.job(target, f"test $(stat -fc %T .) != fuseblk; test $CANNY_OUT = {target}; {EVERY_KIND}", LOCAL)
    assert_same_tree(target, direct, times=True)
    assert_clean(target)


@ON_NFS
def test_a_tree_arrives_on_real_nfs_as_in_a_direct_run(nfs):
    script = """mkdir -p a/b; seq 50000 >a/long; ln a/long a/b/link; ln -s long a/symlink; setfattr -n user.a -v 1 a
                echo 1 >secret; chmod 600 secret; find . -mindepth 1 -exec touch -h -d @1000000000 {} +"""
    nfs.alice.sh(script, cwd=nfs.alice.mkdir(nfs.mnt / "direct"))
    nfs.alice.job(nfs.alice.mkdir(nfs.mnt / "target"), script, LOCAL)
    nfs.assert_same_tree(nfs.back / "target", nfs.back / "direct")
    nfs.assert_clean()


def test_output_ships_hidden_while_the_job_runs_even_from_an_open_file(alice, target, assert_clean):
    job = start_waiting(alice, target, "mkdir d; echo closed >d/f; exec 3>log; echo open >&3", LOCAL)
    wait_until_shipped(target, "closed")
    wait_until_shipped(target, "open")
    assert visible(target) == []
    job.proceed().wait()
    assert names(target) == ["d", "d/f", "log"]
    assert_clean(target)


def test_what_only_the_last_survey_finds_does_not_count_as_shipped_early(alice, target):
    script = "mkdir -m 300 unlistable; cd unlistable; seq 2000 | xargs touch"
    receipt = alice.job(target, script, LOCAL, "--json").json()
    assert receipt["statistics"]["entries"] == 2001 and receipt["shipped_early"] < 0.001


def test_renames_and_small_changes_do_not_ship_a_file_again(alice, slowfs, scratch):
    storage = slowfs(rtt_us=0)
    job = start_paused(alice, storage.mnt, "mkdir d; { head -c 8M /dev/zero | tr '\\0' '\\n'; echo end; } >d/f",
                       "mv d e; mv e/f g; ln g e/h; echo x | dd of=g bs=1 seek=99 conv=notrunc status=none", LOCAL)
    wait_until_shipped(storage.back, "end")
    assert names(next(scratch.iterdir())) == ["out", "out/d", "out/d/f"]  # There is no second copy.
    job.proceed().wait()
    assert (storage.back / "e/h").read_bytes()[98:102] == b"\nx\n\n" and names(storage.back) == ["e", "e/h", "g"]
    assert storage.counters()["bytes_written"] < 9 * MIB


@pytest.mark.parametrize("kind", ["ext4", "tmpfs"])
def test_changes_that_move_no_time_are_found(alice, target, small_disk, kind):
    """A store to a page that is already writable causes no fault. On tmpfs, a read makes a page writable."""
    program = """if 1:
        import mmap, os, sys
        def mapped(name):
            with open(name, "r+b") as file: return mmap.mmap(file.fileno(), 0)
        for name in "kept", "reopened":
            with open(name, "w") as file: file.write(f"old {name}\\n")
        kept = mapped("kept"); kept[0:1] = b"o"
        print("waiting", flush=True); input()
        reopened = mapped("reopened"); reopened[0]
        kept[0:3] = reopened[0:3] = b"new"
        os._exit(0)"""
    job = alice.start("canny", "run", LOCAL, "--scratch", small_disk(kind, 16 * MIB), "--", "python3", "-Sc", program,
                      cwd=target, stdin=subprocess.PIPE).wait_for("waiting")
    wait_until_shipped(target, "old kept")
    wait_until_shipped(target, "old reopened")
    job.popen.stdin.write(b"\n")
    job.wait()
    assert [(target / name).read_text() for name in ("kept", "reopened")] == ["new kept\n", "new reopened\n"]


@pytest.mark.parametrize("script, last", [
    ("exec 3>m; echo 1 >&3; for n in {a..l} {n..z}; do echo 1 >$n; done; exec 3>&-", "m"),
    ("for n in {a..z}; do echo 1 >$n; done; echo 1 >tmp; mv tmp m1; echo 1 >gone; rm gone", "m1"),
    ("for n in {a..z}; do echo 1 >$n; done; mkdir -p m1/d; echo 1 >m1/d/f", "m1")], ids=["held", "renamed", "nested"])
def test_the_file_closed_last_appears_last(alice, target, script, last):
    with subprocess.Popen(["python3", "-Sc", WATCH, target], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          text=True) as watcher:
        watcher.stdout.readline()
        alice.job(target, script, LOCAL)
        appeared = [name for name in watcher.communicate("")[0].split() if not name.startswith(".canny-")]
    assert sorted(appeared) == sorted(os.listdir(target)) and appeared[-1] == last


# Prints the names that were moved or linked into a directory, in order, once its input ends.
WATCH = """if 1:
    import ctypes, os, struct, sys
    libc = ctypes.CDLL(None); fd = libc.inotify_init(); libc.inotify_add_watch(fd, os.fsencode(sys.argv[1]), 0x180)
    print(flush=True); sys.stdin.read(); events = os.read(fd, 1 << 20)
    while events:
        length = struct.unpack_from("iIII", events)[3]
        print(events[16:16 + length].rstrip(b"\\0").decode()); events = events[16 + length:]"""


def test_new_entries_inherit_from_the_target_and_not_from_scratch(alice, root, workdir, scratch):
    root.run("setfacl", "-m", "d:u:carol:rwx", scratch)
    script = "mkdir -p d/e; echo 1 >d/e/f; echo 1 >g; stat -c '%n %a' d d/e/f g"
    for index, preparation in enumerate(["true", "chmod 2770 .; setfacl -m d:u:bob:rx,d:o::- ."]):
        direct, target = (alice.mkdir(workdir / f"{name}{index}", group=PROJECT_GID) for name in ("direct", "target"))
        for directory in direct, target:
            alice.sh(preparation, cwd=directory)
        assert alice.job(target, script, LOCAL).stdout == alice.sh(script, cwd=direct).stdout
        assert_same_tree(target, direct)


def test_what_cannot_work_is_refused_before_the_job_starts(alice, bob, workdir, target, assert_clean):
    def refusal(directory, *flags):
        done = alice.job(directory, "echo started", LOCAL, *flags, status=64)
        assert done.stdout == ""
        return done.stderr
    assert "--direct cannot go with local capture" in refusal(target, "--direct", "*.log")
    assert "--checkpoint-on cannot go with local capture" in refusal(target, "--checkpoint-on", "done")
    assert "you are not in its group" in refusal(bob.mkdir(workdir / "theirs", 0o2777))
    assert_clean(target, workdir / "theirs")


def test_a_checkpoint_is_refused_and_publishes_nothing(alice, target):
    assert "no checkpoint: local capture" in alice.job(target, "touch f; canny checkpoint", LOCAL, status=64).stderr
    assert names(target) == []


def test_temporary_files_holds_and_retries_work(alice, workdir, target, assert_clean):
    script = f"ls -A; echo 1 >a.tmp; echo 2 >b.tmp; mv b.tmp b; mkdir {workdir}/tried || exit 0; touch first; exit 1"
    held = hold(alice, target, script, LOCAL, "--temp", "*.tmp", "--retries=1")
    assert visible(target) == []
    alice.canny("commit", held)
    assert names(target) == ["b"]
    assert_clean(target)


def test_a_failed_job_leaves_nothing_however_deep_and_locked(alice, workdir, assert_clean):
    deep = "for n in {1..70}; do mkdir " + "d" * 100 + "; cd d*; done; echo 1 >f; chmod 0 .. .; exit $1"
    for status in 1, 0:
        alice.canny("run", LOCAL, "-t", "new", "--", "bash", "-ec", f"cd new; {deep}", "job", status, status=status)
        assert (workdir / "new").exists() == (status == 0)
        assert_clean()
    assert subprocess.check_output(["find", workdir / "new", "-type", "f", "-printf", "%d %s"]) == b"71 2"


def test_a_log_in_the_target_is_not_copied_in_and_gets_what_is_written_to_its_name(alice, target):
    alice.sh(f"canny run -q {LOCAL} -- sh -c 'ls -A; echo by descriptor; echo by name >>log; touch f' >log", cwd=target)
    assert names(target) == ["f", "log"] and (target / "log").read_text() == "by descriptor\nby name\n"


@pytest.mark.parametrize("capture", ["local", "view"])
@pytest.mark.parametrize("status", [0, 1])
def test_a_log_keeps_what_was_appended_by_name_after_any_ending(alice, target, capture, status):
    alice.sh(f"canny run --capture={capture} -- sh -c 'echo first; echo by name >>log; exit {status}' >log 2>&1",
             cwd=target, status=status)
    assert (target / "log").read_text().startswith("first\nby name\ncanny: ")


@pytest.mark.parametrize("script, kept", [("mkdir log; echo mine >log/f", "log/f"), ("echo mine >log", "log")],
                         ids=["directory", "moved"])
def test_a_failed_append_to_the_log_loses_nothing_and_the_rest_is_committed(alice, target, scratch, script, kept):
    job = alice.start("sh", "-c", f"exec canny run {LOCAL} -- sh -ec '{script}; echo 1 >result; read -r _' >log",
                      cwd=target, stdin=subprocess.PIPE)
    wait_until(lambda: any(scratch.glob("*/out/result")))
    if kept == "log":
        (target / "log").rename(target.parent / "moved")
    job.popen.stdin.write(b"\n")
    assert "is not in that log" in job.wait().stderr and (target / "result").read_text() == "1\n"
    assert (next(scratch.iterdir()) / "kept" / kept).read_text() == "mine\n"


def test_a_name_that_somebody_else_took_is_a_conflict(alice, target):
    job = start_paused(alice, target, "true", "echo mine >f", LOCAL)
    alice.sh("echo theirs >f", cwd=target)
    job.proceed().wait(75)
    assert (target / "f").read_text() == "theirs\n"


def test_canny_works_inside_the_job(alice, workdir, target, assert_clean):
    alice.sh("echo 1 >input")
    alice.job(target, f"canny cp {workdir}/input copy; canny run {LOCAL} -t inner -- touch inner/f", LOCAL)
    assert names(target) == ["copy", "inner", "inner/f"]
    assert_clean(target)


def test_an_inner_run_joins_the_job_and_cannot_be_held(alice, workdir, assert_clean):
    target = alice.mkdir(workdir / "with space")
    done = alice.job(target, f"""env -u CANNY_OUT canny run -t inner -- touch inner/f
                                 canny run {LOCAL} --hold -t held -- true || echo $?""", LOCAL)
    assert "joining the running job" in done.stderr and done.stdout == "64\n"
    assert names(target) == ["inner", "inner/f"]
    assert_clean(target)


def test_a_transaction_that_is_held_in_the_output_is_not_deleted(alice, workdir, target, scratch):
    hold(alice, alice.mkdir(workdir / "other"), "echo precious >f")
    assert "files stay in" in alice.job(target, f"mv {workdir}/other .; touch g", LOCAL).stderr
    assert names(target) == ["g", "other"]
    alice.canny("sweep", status=None)
    alice.run("grep", "-r", "precious", next(scratch.iterdir()) / "kept/other")


def test_it_needs_no_fuse(anyone, root, workdir, assert_clean):
    root.run("unshare", "--mount", "sh", "-ec", f"""
        mount --bind /dev/null /dev/fuse
        become="setpriv --reuid={anyone.uid} --regid={anyone.gid} --init-groups"
        if $become canny run -t out -- true; then exit 1; fi
        $become canny run {LOCAL} -t out -- sh -ec 'mountpoint -q {workdir}/out; echo 1 >{workdir}/out/f'
        """, env=anyone.env)
    assert names(workdir / "out") == ["f"] and (workdir / "out/f").stat().st_uid == anyone.uid
    assert_clean(workdir / "out")


def test_output_ships_early_without_inotify(root, workdir):
    """The limit is lowered for a user namespace of the test's own, and so not for the machine."""
    root.run("unshare", "--map-root-user", "--mount", "sh", "-ec", f"""
        echo 0 >/proc/sys/user/max_inotify_instances
        canny run {LOCAL} -t out -- sh -c 'echo early >out/f; until grep -qs early /proc/$0/root$PWD/out/.canny-*
                                           do sleep 0.05; done' $$""")
    assert names(workdir / "out") == ["f"]


def test_without_any_namespace_the_job_writes_to_canny_out(anyone, workdir, assert_clean):
    """The second unshare takes the only user namespace that is left, and gives the user their own ids back."""
    done = anyone.run("unshare", "--map-root-user", "sh", "-ec", f"""
        echo 0 >/proc/sys/user/max_mnt_namespaces; echo 1 >/proc/sys/user/max_user_namespaces
        exec unshare --map-user={anyone.uid} --map-group={anyone.gid} \\
            canny run {LOCAL} -t out -- sh -c 'echo 1 >"$CANNY_OUT/a"; canny run -t . -- touch b; ls {workdir}/out'""")
    assert "joining the running job" in done.stderr
    assert "so the job starts in $CANNY_OUT" in done.stderr and done.stdout == ""
    assert names(workdir / "out") == ["a", "b"]
    assert_clean(workdir / "out")


def test_the_bind_grants_nothing_that_the_target_does_not(alice, root, target):
    root.run("mount", "-t", "tmpfs", "-o", f"noexec,uid={alice.uid}", "tmpfs", target)
    options = alice.job(target, f"findmnt -no OPTIONS {target} | tail -1", LOCAL).stdout
    assert {"nosuid", "nodev", "noexec"} <= set(options.strip().split(","))


def test_a_staged_copy_is_not_setuid_while_the_job_runs(root, target):
    job = start_waiting(root, target, "echo program >new; chmod 4755 new; mv new f; echo later >g", LOCAL)
    wait_until_shipped(target, "later")
    assert wait_until_shipped(target, "program").stat().st_mode & 0o4000 == 0
    job.proceed().wait()
    assert (target / "f").stat().st_mode & 0o7777 == 0o4755


def test_attributes_that_the_target_lacks_are_left_out_without_widening_access(alice, root, target):
    root.run("mount", "-t", "ramfs", "-o", "mode=777", "ramfs", target)
    done = alice.job(target, "echo 1 >f; chmod 600 f; setfacl -m u:alice:rw f; setfattr -n user.a -v 1 f", LOCAL)
    assert "does not support the extended attribute" in done.stderr
    assert (target / "f").stat().st_mode & 0o777 == 0o600


def test_a_renamed_target_is_noticed(alice, workdir, target):
    job = start_waiting(alice, target, "touch f", LOCAL)
    target.rename(workdir / "moved")
    assert "may have bypassed" in job.proceed().wait(74).stderr
    assert visible(workdir / "moved") == []
