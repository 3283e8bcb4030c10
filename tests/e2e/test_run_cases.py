"""What a job leaves behind through `canny run`, and when."""
import os
import stat

import pytest

from support import PROJECT, PROJECT_GID, assert_same_tree, names, snapshot, wait_until

ODD_NAMES = [b"with space", b"new\nline", b"\xff\xfe", b"x" * 255, b"-rf", b"\x1b[2Jescape"]
EVERY_CHANGE = """
    mkdir -p new/deep; seq 1000 >new/deep/f; ln new/deep/f new/hard; ln -s deep/f new/soft
    echo more >>old/appended; echo other >old/replaced; rm old/removed; mv old/moved new/; mv old/sub renamed
    chmod 600 renamed/kept; touch -d 2001-02-03 new/deep/f new/deep
"""


def make_old_tree(user, directory):
    user.sh("mkdir -p old/sub; for f in appended replaced removed moved sub/kept; do echo $f >old/$f; done",
            cwd=directory)


def held_id(done):
    return done.stdout.splitlines()[-1]


def test_the_quickstart_commits_one_job_and_rolls_back_another(alice, workdir, assert_clean):
    (workdir / "quickstart").write_bytes((PROJECT / "examples/quickstart").read_bytes())
    done = alice.sh("CANNY=$(command -v canny) bash quickstart")
    assert done.stdout.count("part-aa\npart-ab\npart-ac\npart-ad\nresult\ngood\n") == 2
    assert "exit status 3" in done.stdout
    assert_clean()


def test_output_ships_hidden_while_the_job_runs(alice, slowfs, workdir, assert_clean):
    storage = slowfs()
    target = alice.mkdir(storage.mnt / "out")
    job = alice.start_job(target, f"mkdir d; echo early >d/f; until [ -e {workdir}/go ]; do sleep 0.02; done")
    wait_until(lambda: [path for path in storage.back.glob("out/.canny-*/f") if path.read_text() == "early\n"])
    assert all(name.startswith(".canny-") for name in os.listdir(storage.back / "out"))
    (workdir / "go").touch()
    job.wait()
    assert names(storage.back / "out") == ["d", "d/f"]
    assert_clean(storage.back)


def test_the_job_sees_no_hidden_names(alice, target):
    assert alice.job(target, "mkdir d; touch d/f; sleep 0.3; find . -mindepth 1").stdout == "./d\n./d/f\n"


def test_a_new_tree_in_a_project_directory_gets_its_group(anyone, alice, workdir):
    target = alice.mkdir(workdir / "shared", 0o2770, PROJECT_GID)
    anyone.job(target, "mkdir -p a/b; echo x >a/b/f")
    for name in ("a", "a/b", "a/b/f"):
        assert (target / name).stat().st_gid == PROJECT_GID
        assert bool((target / name).stat().st_mode & stat.S_ISGID) == (name != "a/b/f")


@pytest.mark.parametrize("who, flags", [("root", []), ("alice", []), ("alice", ["--capture=side"])])
def test_a_chgrp_by_the_job_is_kept(request, alice, workdir, who, flags):
    target = alice.mkdir(workdir / "shared", 0o2770, PROJECT_GID)
    request.getfixturevalue(who).job(target, "mkdir a; touch a/f a/g; chgrp alice a/f", *flags)
    assert [(target / name).stat().st_gid for name in ("a/f", "a/g")] == [alice.gid, PROJECT_GID]


@pytest.mark.parametrize("status, name", [(0, "after"), (1, "before")])
def test_an_old_directory_can_be_renamed(anyone, target, status, name, assert_clean):
    anyone.sh("mkdir before; echo x >before/f", cwd=target)
    inode = (target / "before/f").stat().st_ino
    anyone.job(target, f"""python3 -c 'import os; os.rename("before", "after")'; cat after/f; exit {status}""",
               status=status)
    assert names(target) == [name, f"{name}/f"]
    assert (target / name / "f").stat().st_ino == inode
    assert_clean(target)


def test_symlinks_resolve_after_scratch_is_gone(anyone, target, scratch):
    anyone.job(target, 'mkdir d; echo x >d/f; ln -s d/f relative; ln -s "$PWD/d/f" absolute; '
                       'ln -s "$(realpath d/f)" resolved; ln -s "$CANNY_OUT/d/f" given')
    scratch.rmdir()
    assert [(target / name).read_text() for name in ("relative", "absolute", "resolved", "given")] == ["x\n"] * 4


def test_a_log_in_the_target_grows_live_and_survives_a_rollback(anyone, target, workdir, assert_clean):
    script = f"echo first; touch result; until [ -e {workdir}/go ]; do sleep 0.02; done; echo last >>log; exit 1"
    job = anyone.start("sh", "-c", 'exec canny run --quiet -- sh -c "$0" >>log', script, cwd=target)
    wait_until(lambda: (target / "log").exists() and (target / "log").read_text() == "first\n")
    (workdir / "go").touch()
    job.wait(status=1)
    assert names(target) == ["log"]
    assert (target / "log").read_text() == "first\nlast\n"
    assert_clean(target)


def test_odd_names_are_kept_exactly_and_printed_escaped(alice, target):
    script = 'for name; do mkdir -- "$name"; echo x >"./$name/$name"; done'
    held = held_id(alice.canny("run", "--hold", "--", "sh", "-ec", script, "sh", *ODD_NAMES, cwd=target))
    shown = alice.canny("show", held).stdout
    assert "with space" in shown and "x" * 255 in shown
    assert shown.replace("\n", "").isprintable() and "new\nline" not in shown
    alice.canny("commit", held)
    assert set(snapshot(target)) == {b".", *ODD_NAMES, *(name + b"/" + name for name in ODD_NAMES)}


@pytest.mark.parametrize("choice, left", [("commit", ["partial"]), ("rollback", [])])
def test_the_receipt_of_a_held_failure_says_what_to_type(alice, target, choice, left, assert_clean):
    done = alice.job(target, "echo x >partial; exit 7", "--on-failure=hold", status=7)
    assert not (target / "partial").exists()
    alice.canny(choice, done.stderr.split(f"canny {choice} ")[1].split()[0])
    assert names(target) == left
    assert_clean(target)


def test_a_commit_on_gluster_reads_back_from_the_other_client(alice, gluster, target, assert_clean):
    first, second = gluster
    for directory in (first, target):
        make_old_tree(alice, directory)
    alice.sh(EVERY_CHANGE, cwd=target)
    alice.job(first, EVERY_CHANGE)
    assert_same_tree(second, target, ignore=["holes", "xattrs"])
    for name in ("new/deep/f", "new/deep"):
        assert (second / name).stat().st_mtime == (target / name).stat().st_mtime
    assert_clean(second)


def test_a_rollback_on_gluster_leaves_the_old_tree(alice, gluster, assert_clean):
    first, second = gluster
    make_old_tree(alice, first)
    before = snapshot(first)
    alice.job(first, EVERY_CHANGE + "sleep 0.3; exit 1", status=1)
    assert_same_tree(second, before)
    assert_clean(second)


@pytest.mark.long
def test_all_of_linux_unpacks_onto_slow_storage_in_little_memory(alice, slowfs, target):
    storage = slowfs()
    unpack = ["tar", "xf", "/usr/src/linux-source-6.1.tar.xz", "-C"]
    alice.run(*unpack, target, timeout=600)
    out = alice.mkdir(storage.mnt / "out")
    done = alice.run("time", "-f", "%M", "canny", "run", "--quiet", "-t", out, "--", *unpack, out, timeout=1200)
    print(f"{int(done.stderr.split()[-1]) * 1024 / 1e6:.0f} MB resident")
    assert int(done.stderr.split()[-1]) * 1024 < 200e6
    assert_same_tree(storage.back / "out", target, ignore=["holes"])
