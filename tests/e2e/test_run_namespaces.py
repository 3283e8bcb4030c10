"""`canny run` inside another one, inside a user namespace, and with a job that drops root's privileges."""
import ctypes
import json
import os
import re
import shlex
import shutil
import struct
from pathlib import Path

import pytest

from support import PROJECT_GID, assert_same_tree, names, random_calls, wait_until
from support.transactions import start_paused, start_waiting, wait_until_shipped

AS_CAROL = "setpriv --reuid=carol --regid=carol --clear-groups"
AS_ALICE = "setpriv --reuid=alice --regid=alice --init-groups"
WITHOUT_FUSERMOUNT = "mount --bind /dev/null $(command -v fusermount3)"


def confined(root, alice, preparation, command, **options):
    """Root prepares a private mount namespace, and alice runs the command in it."""
    script = f"{preparation}; exec {AS_ALICE} {command}"
    return root.run("unshare", "--mount", "sh", "-ec", script, env=alice.env, **options)


def compare_random_calls(root, user, workdir, wrapper, flags, *arguments):
    """Makes the same calls directly and under canny. Returns what both printed, if both left the same tree."""
    program = ["python3", "-S", shutil.copy(random_calls.__file__, workdir), *arguments]
    direct, target = root.mkdir(workdir / "direct"), root.mkdir(workdir / "target")
    for directory in direct, target:
        root.sh(random_calls.SETUP, cwd=directory)
    expected = user.run(*wrapper, *program, cwd=direct).stdout.splitlines()
    seen = user.run(*wrapper, "canny", "run", *flags, "--", *program, cwd=target).stdout.splitlines()
    if "--hold" in flags:
        user.canny("commit", seen.pop())
    assert_same_tree(target, direct, ignore=["holes"])
    return seen, expected


@pytest.mark.parametrize("outer, inner, failing, left", [
    ("view", "view", "", "abc"), ("view", "side", "b", "ac"), ("side", "view", "a", "bc")])
def test_runs_inside_each_other_end_independently(alice, workdir, assert_clean, outer, inner, failing, left):
    script = "true"
    for name, capture in ("c", inner), ("b", inner), ("a", outer):
        job = f'echo {name} >"$CANNY_OUT/result"; test -e {workdir}/{name}/result -o {capture} = side\n{script}\n'
        job += f"test {name} != '{failing}'"
        script = f"canny run -t {workdir}/{name} --capture={capture} -- sh -ec {shlex.quote(job)} || true"
    alice.sh(f"mkdir a b c; {script}")
    assert "".join(name for name in "abc" if names(workdir / name) == ["result"]) == left
    assert_clean(*(workdir / name for name in "abc"))


@pytest.mark.parametrize("capture", ["view", "side"])
def test_scratch_may_lie_in_the_outer_view(alice, target, workdir, capture):
    alice.job(target, f"""canny run -t {workdir}/inner --scratch . --capture={capture} -- sh -c 'seq 9 >$CANNY_OUT/f'
                          test -s {workdir}/inner/f""")
    assert names(target) == []


@pytest.mark.parametrize("wrapper, preparation", [
    ("unshare --map-user=1234 --map-group=99", "true"), ("unshare -rm", "true"), ("unshare -c --pid --fork", "true"),
    ("--no-new-privs", "true"), ("", WITHOUT_FUSERMOUNT)])
def test_it_starts_without_a_working_fusermount(root, alice, bob, workdir, assert_clean, wrapper, preparation):
    target = bob.mkdir(workdir / "project", 0o2770, PROJECT_GID)
    done = confined(root, alice, preparation, f"""{wrapper} sh -ec '
        canny doctor --json project >report; cd project
        canny run -- sh -c "touch first; canny checkpoint; touch lost; exit 1" || true
        canny run --capture=side -- touch second'""")
    assert "warning" not in done.stderr and names(target) == ["first", "second"]
    assert {(path.stat().st_uid, path.stat().st_gid) for path in target.iterdir()} == {(alice.uid, PROJECT_GID)}
    assert re.findall(r'"(?:fuse|namespaces)",\s*"status":\s*"(\w+)"', (workdir / "report").read_text()) == ["ok"] * 2
    assert_clean(target)


@pytest.mark.parametrize("mapping", ["-c", "-r"])
def test_unmapped_owners_and_groups_behave_as_in_a_direct_run(root, alice, workdir, mapping):
    seen, expected = compare_random_calls(root, alice, workdir, ["unshare", mapping], [], 1, 1500)
    # A refused call may have another errno.
    assert [re.sub("-> E[A-Z]+", "", line) for line in seen] == [re.sub("-> E[A-Z]+", "", line) for line in expected]


def test_a_mode_that_an_acl_sets_takes_effect_despite_an_unmapped_group(alice, bob, workdir):
    target = bob.mkdir(workdir / "project", 0o2770, PROJECT_GID)
    alice.run("unshare", "-c", "canny", "run", "--", "sh", "-ec", "echo true >f; setfacl -m u::rwx f; ./f", cwd=target)


def test_output_that_was_held_in_a_namespace_is_committed_outside(alice, target):
    alice.sh("echo old | tee patched replaced", cwd=target)
    held = alice.run("unshare", "-r", "canny", "run", "--hold", "--", "sh", "-ec",
                     "chown 0:0 patched; echo new | tee -a patched >replaced", cwd=target)
    assert "warning" not in alice.canny("commit", held.stdout.strip()).stderr
    assert [path.read_text() for path in sorted(target.iterdir())] == ["old\nnew\n", "new\n"]


def test_nobody_does_not_take_unmapped_entries_for_its_own(root, alice, target):
    root.sh("mkdir roots; echo old | tee closed >open; chmod 666 open", cwd=target)
    alice.run("unshare", "--map-user=65534", "--map-group=65534", "canny", "run", "--", "sh", "-ec",
              "echo new >open; if touch roots/f || echo new >closed; then exit 1; fi", cwd=target)
    assert (target / "open").read_text() == "new\n" and (target / "open").stat().st_uid == 0


@pytest.mark.parametrize("wrapper, cause", [
    ("unshare -r setpriv --bounding-set=-all", "root lacks CAP_SYS_ADMIN"),
    ("unshare --map-user=1234", "your group has no id in this user namespace"),
    ("""unshare -r sh -ec 'echo 0 >/proc/sys/user/max_mnt_namespaces; exec "$@"' -""", "make a mount namespace")])
def test_where_it_cannot_start_the_cause_is_named(alice, target, assert_clean, wrapper, cause):
    for command in "run -- true", "run --capture=side -- true", "doctor":
        done = alice.sh(f"{wrapper} canny {command}", cwd=target, status=74)
        said = " ".join((done.stdout + done.stderr).split())
        assert cause in said and "--capture=side" not in said and "fuse3" not in said
    assert_clean(target)


def test_a_killed_run_in_a_namespace_leaves_no_mount_point(alice, target, scratch, assert_clean):
    job = alice.start("unshare", "-c", "canny", "run", "--capture=side", "--", "sh", "-c", "echo ready; sleep 60",
                      cwd=target).wait_for("ready")
    job.send_signal(9)
    job.wait(-9)
    wait_until(lambda: not list(scratch.glob("canny-view-*")))


@pytest.mark.parametrize("seed, flags", [(16, []), (1, ["--capture=side", "--hold"]), (2, ["--direct=*.log"])])
def test_roots_job_drops_privileges_as_in_a_direct_run(root, workdir, seed, flags):
    seen, expected = compare_random_calls(root, root, workdir, [], flags, seed, 1500, "switch")
    assert seen == expected


def test_roots_side_view_admits_only_the_job(root, carol, target, assert_clean):
    target.chmod(0o1777)
    job = start_waiting(root, target, f'{AS_CAROL} touch "$CANNY_OUT/f"; echo "$CANNY_OUT"', "--capture=side")
    out = Path(job.stdout.split()[0])
    assert (out / "f").stat().st_uid == carol.uid
    assert "Permission denied" in carol.run("stat", out / "f", status=1).stderr
    job.proceed().wait()
    assert_clean(target)


def test_a_dropped_process_gains_nothing(root, carol, target):
    target.chmod(0o1777)
    root.job(target, f"""
        touch labelled; setfattr -n trusted.label labelled
        {AS_CAROL} sh -ec 'mkdir logs; echo line >logs/a.log; getfattr -m - labelled >labels.log'
        if {AS_CAROL} canny checkpoint; then exit 0; fi; exit 3""", "--direct=*.log", status=3)
    assert {name: os.stat(target / name).st_uid for name in names(target)} == dict.fromkeys(
        ["labels.log", "logs", "logs/a.log"], carol.uid)
    assert (target / "labels.log").read_text() == ""


def test_roots_view_of_a_noexec_target_runs_no_programs(root, target):
    root.run("mount", "-t", "tmpfs", "-o", "noexec", "tmpfs", target)
    root.job(target, "cp /bin/true .; ./true", status=126)


def test_a_file_that_cannot_get_its_owner_is_not_setuid(root, target):
    root.run("setpriv", "--bounding-set=-chown", "canny", "run", "--", *AS_CAROL.split(), "sh", "-ec",
             "touch f; chmod 6755 f", cwd=root.mkdir(target / "open", 0o777))
    assert (target / "open/f").stat().st_mode == 0o100755


def test_a_setuid_file_loses_the_bit_before_it_gets_another_users_bytes(root, target):
    root.sh("echo old >program; chmod 4777 program", cwd=target)
    held = root.job(target, f"{AS_CAROL} sh -c 'echo new >>program'", "--hold").stdout.strip()
    libc, modified, attributes_changed = ctypes.CDLL(None), 2, 4
    with open(libc.inotify_init(), "rb", buffering=0) as events:
        libc.inotify_add_watch(events.fileno(), bytes(target / "program"), modified | attributes_changed)
        root.canny("commit", held)
        assert struct.unpack_from("iI", events.read(4096))[1] == attributes_changed
    assert (target / "program").stat().st_mode == 0o100777


def test_a_direct_file_gives_nobody_a_directory_of_somebody_elses(root, bob, target):
    target.chmod(0o777)
    bob.mkdir(target / "old", 0o700)
    job = start_paused(root, target, f"rmdir old; {AS_CAROL} mkdir old new; mkdir -m 777 roots",
                       f"{AS_CAROL} touch {{old,new,roots}}/a.log; exit 1", "--direct=*.log")
    bob.sh("mkdir -m 700 new roots", cwd=target)
    job.proceed().wait(1)
    assert [(target / name).stat().st_uid for name in ("old", "new")] == [bob.uid, bob.uid]
    assert names(target) == ["new", "old", "roots"]


def test_a_dropped_users_output_is_not_merged_with_roots_permissions(root, bob, target):
    target.chmod(0o777)
    script = f"mkdir -m 777 e; {AS_CAROL} sh -c 'echo carol | tee -a program log >>open; mkdir d; touch d/f e/f'"
    job = start_waiting(root, target, script, "--json")
    root.sh("touch program; chmod 4777 program", cwd=target)
    bob.sh("touch log open; chmod 666 open; mkdir d e", cwd=target)
    receipt = json.loads(job.proceed().wait(75).stdout.splitlines()[-1])
    assert [each["path"] for each in receipt["error"]["conflicts"]] == ["d", "e", "log", "program"]


def test_a_refused_owner_rules_out_setuid_also_after_a_checkpoint(root, target):
    root.run("setpriv", "--bounding-set=-chown", "canny", "run", "--", "sh", "-ec",
             f"{AS_CAROL} touch f; canny checkpoint; {AS_CAROL} chmod 6755 f", cwd=root.mkdir(target / "open", 0o777))
    assert (target / "open/f").stat().st_mode == 0o100755


def test_a_hidden_copy_loses_setuid_before_it_gets_another_users_bytes(root, target):
    write = f"{AS_CAROL} sh -c 'exec 3>>program; head -c 48M /dev/zero >&3; echo writing; read -r _'"
    job = start_paused(root, target, "echo shipped >program; chmod 4777 program", write)
    copy = wait_until_shipped(target, "shipped")
    wait_until(lambda: copy.stat().st_mode == 0o104777)
    job.proceed().wait_for("writing")
    wait_until(lambda: copy.stat().st_size > 100)
    assert copy.stat().st_mode == 0o100777
    job.proceed().wait()


def test_a_chown_of_a_linked_file_of_nobodys_is_a_conflict(root, target, workdir):
    root.sh(f"echo old >f; ln f {workdir}/link; chown 65534:65534 f", cwd=target)
    job = start_waiting(root, target, "rm f")
    root.run("chown", "carol", target / "f")
    job.proceed().wait(75)
