"""--input and --stage-in under `canny run`. test_slurm_inputs.py has them under the plugin."""
import os
import re
import signal

import pytest

from support import MIB, assert_same_tree, names, snapshot, wait_until
from support.nfs import ON_NFS
from support.terminal import Terminal
from support.transactions import kill_all, listed, start_paused, start_waiting, visible

MODES = pytest.mark.parametrize("capture", ["--capture=view", "--capture=side", "--capture=local"])
REFUSED = """refused() { [[ $("$@" 2>&1) = *"Read-only file system"* ]] || { echo "not refused: $*"; exit 1; }; }\n"""
TREE = """mkdir -p tree/sub tree/locked; seq 20000 >tree/sub/long; ln tree/sub/long tree/link
          ln -s sub/long tree/symlink; echo 1 >tree/locked/f
          printf '#!/bin/sh\\necho "ran $0"\\n' >tree/program; chmod 750 tree/program
          chmod 555 tree/locked; find tree -exec touch -h -d @1000000000 {} +"""


@MODES
def test_an_input_is_the_real_entry_and_read_only(anyone, workdir, capture, assert_clean):
    target = anyone.mkdir(workdir / "out")
    anyone.sh("mkdir -p data/reads; echo 1 >data/reads/a; echo 2 >data/table; chmod 555 data/reads", cwd=target)
    before = snapshot(target / "data")
    identities = anyone.run("stat", "-c%d:%i", "data/reads/a", "data/table", cwd=target).stdout
    done = anyone.job(target, REFUSED + """
        stat -c%d:%i data/reads/a data/table; cat data/reads/a data/table >result
        refused touch data/reads/new; refused rm data/reads/a; refused chmod 600 data/table
        refused truncate -s0 data/table""", capture, "--input=data/reads", "--input", target / "data/table")
    assert done.stdout == identities and (target / "result").read_text() == "1\n2\n"
    assert snapshot(target / "data") == before
    assert_clean(target)


def test_a_mount_below_an_input_is_read_only_too(anyone, root, workdir):
    target = anyone.mkdir(workdir / "out")
    anyone.sh("mkdir -p 'in/a disk'", cwd=target)
    root.run("mount", "-t", "tmpfs", "-o", "noexec", "tmpfs", target / "in/a disk")
    anyone.sh("echo 1 >'in/a disk/f'", cwd=target)
    done = anyone.job(target, REFUSED + "cd in/a*; cat f; refused touch f; findmnt -no OPTIONS -T . | tail -1",
                      "--input=in")
    assert done.stdout.startswith("1\nro,nosuid,nodev,noexec")


def test_symlinks_are_followed_and_repeated_or_nested_inputs_are_one(alice, target):
    alice.sh("mkdir -p real/sub; touch real/sub/f; ln -s real link", cwd=target)
    flags = [f"--input={path}" for path in ("link/sub/f", "link", "real/", "real/sub/../sub")]
    done = alice.job(target, REFUSED + f"refused touch link/x; grep -c ' {target}/' /proc/mounts", *flags)
    assert done.stdout == "1\n"


@MODES
def test_a_staged_tree_is_a_faithful_local_copy_at_its_own_path(anyone, workdir, slowfs, capture, assert_clean):
    target, storage = anyone.mkdir(workdir / "out"), slowfs(rtt_us=0)
    anyone.sh(TREE, cwd=storage.mnt)
    tree = storage.mnt / "tree"
    done = anyone.job(target, REFUSED + f"""
        test $(stat -fc%T {tree}) != fuseblk; refused touch {tree}/new; cp -a {tree} copy""",
                      capture, "--stage-in", os.path.relpath(tree, target))
    assert_same_tree(target / "copy", storage.back / "tree", times=True)
    assert "staged in " in done.stderr
    assert_clean(target)


def test_the_program_and_the_working_directory_may_lie_in_a_staged_tree(alice, workdir, target):
    alice.sh(TREE)
    flags = "run", "-t", target, f"--stage-in={workdir}/tree"
    assert "Read-only" in alice.canny(*flags, "--", "touch", "new", cwd=workdir / "tree/sub", status=1).stderr
    alice.sh("tar czf env.tar.gz -C tree .")
    done = alice.canny("run", "-t", target, "--stage-in=env.tar.gz:target/env", "--", "target/env/program")
    assert done.stdout == "ran target/env/program\n"


@pytest.mark.parametrize("pack", ["tar czf ../packed.tar.gz .", "zip -qry ../packed.zip ."])
def test_an_archive_is_unpacked_only_at_a_place_for_a_directory(alice, workdir, target, pack, assert_clean):
    alice.sh(f"{TREE}; rm tree/link; mkdir outside; cd tree; {pack}")
    archive = next(workdir.glob("packed.*"))
    flags = [f"--stage-in={archive}{place}" for place in ("", ":inside", ":../outside", f":{archive.name}")]
    alice.job(target, f"""cp -a inside/* {alice.mkdir(workdir / "copy")}; diff -r inside ../outside
                          cmp {archive} {archive.name}; test ! -w {archive}""", *flags)
    assert_same_tree(workdir / "copy/sub", workdir / "tree/sub")
    assert (workdir / "copy/program").stat().st_mtime == 1e9 and names(workdir / "outside") == names(target) == []
    assert_clean(target)


@MODES
def test_a_new_place_is_not_committed_nor_a_parent_without_other_entries(anyone, workdir, capture, assert_clean):
    target = anyone.mkdir(workdir / "out")
    anyone.sh("mkdir source out/old; echo 1 >source/f; touch -d @1000 out/old")
    places = {"source": ["a/b/c", "d/e/f", "old/new"], "source/f": ["a/b/file", "top"]}
    flags = [f"--stage-in=../{source}:{place}" for source in places for place in places[source]]
    anyone.job(target, "cat a/b/c/f d/e/f/f old/new/f a/b/file top >d/result", capture, *flags, umask=0o027)
    assert names(target) == ["d", "d/result", "old"] and (target / "d/result").read_text() == "1\n" * 5
    assert (target / "old").stat().st_mtime == 1000 and (target / "d").stat().st_mode & 0o777 == 0o750
    assert_clean(target)


def test_checkpoints_publish_no_place_and_keep_the_binds(alice, target, assert_clean):
    alice.sh("mkdir source; echo 1 >source/f; echo 2 >target/table")
    job = start_paused(alice, target, "touch first; canny checkpoint",
                       "cat a/b/ref/f table >a/b/second; canny checkpoint; cat a/b/ref/f >>a/b/second; test ! -w table",
                       "--stage-in=../source:a/b/ref", "--input=table")
    assert visible(target) == ["first", "table"]
    job.proceed().wait()
    assert names(target) == ["a", "a/b", "a/b/second", "first", "table"]
    assert (target / "a/b/second").read_text() == "1\n2\n1\n"
    assert_clean(target)


def test_a_parent_that_was_made_for_a_place_works_with_temp_and_direct(alice, target):
    alice.sh("touch source target/old")
    flags = [f"--stage-in=../source:{parent}/ref" for parent in "abct"]
    script = """touch a/x.tmp b/x.log t/x; python3 -c 'import os; os.rename("old", "c/old")'"""
    job = start_waiting(alice, target, script, *flags, "--temp=*.tmp", "--temp=t/", "--direct=*.log")
    assert visible(target) == ["b", "b/x.log", "old"]
    job.proceed().wait()
    assert names(target) == ["b", "b/x.log", "c", "c/old"]


@MODES
def test_removing_everything_spares_the_inputs(alice, target, capture):
    alice.sh("mkdir -p d/in; touch d/in/f d/other table ../source", cwd=target)
    alice.job(target, "rm -rf ./* || true; ! mv table moved", capture, "--input=d/in", "--input=table",
              "--stage-in=../source:new/ref")
    assert names(target) == ["d", "d/in", "d/in/f", "table"]


def test_in_a_view_an_input_moves_with_its_directory(alice, target):
    alice.sh("mkdir -p d/in; echo 1 >d/in/f; touch ../source", cwd=target)
    done = alice.job(target, "mv d e; cat e/in/f; test ! -w e/in/f", "--input=d/in", "--stage-in=../source:d/ref",
                     "--temp=*.tmp")
    assert names(target) == ["e", "e/in", "e/in/f"] and "did not stay in its place" in done.stderr


def test_with_local_capture_a_moved_input_holds_the_output_and_is_never_lost(alice, target):
    alice.sh("mkdir -p d/in; echo 1 >d/in/f; touch d/other", cwd=target)
    done = alice.job(target, "mv d e", "--input=d/in", "--capture=local", status=74)
    assert "did not stay in its place" in done.stderr and visible(target) == ["d", "d/in", "d/in/f", "d/other"]
    alice.canny("commit", listed(alice, target)[0]["id"])
    assert [path.read_text() for path in target.glob("?/in/f")] == ["1\n"] and len(list(target.glob("?/in"))) == 1


def test_a_bind_survives_the_kernels_new_lookups(alice, target):
    """A changed neighbour makes the kernel look the whole path up again, and a direct file is never cached."""
    alice.sh("mkdir -p d/in; echo 1 >d/near; echo 1 >d/in.log", cwd=target)
    job = start_paused(alice, target, "ls -lR", """cat d/near; ls -lR; mkdir -p d/in d/new; test ! -w d/in
                       test ! -w d/in.log; test ! -w d/new""",
                       "--input=d/in", "--input=d/in.log", "--direct=*.log", "--stage-in=d/in:d/new")
    alice.sh("echo 22 >d/next; mv d/next d/near; echo more >>d/in.log", cwd=target)
    assert "did not stay" not in job.proceed().wait().stderr


@MODES
def test_a_retry_uses_the_same_copy(alice, target, capture, assert_clean):
    alice.sh("echo 1 >source")
    done = alice.job(target, f"cat a/ref; echo 2 >{alice.cwd}/source; exit 3", capture, "--retries=1",
                     "--stage-in=../source:a/ref", status=3)
    assert done.stdout == "1\n1\n" and done.stderr.count("staged in") == 1 and names(target) == []
    assert_clean(target)


def test_a_colon_may_be_part_of_a_name(alice, target):
    alice.sh("echo 1 >12:00; echo 2 >a; echo 3 >a:b")
    done = alice.job(target, "cat ../12:00 x:y z; test ! -w ../12:00", "--stage-in=../12:00", "--stage-in=../12:00:x:y",
                     r"--stage-in=../a\:b:z")
    assert done.stdout == "1\n1\n3\n"
    hint = alice.job(target, "true", "--stage-in=../a:b", status=64).stderr
    first, second = re.search("write (.*) for the first, or (.*) for the second", hint).groups()
    done = alice.sh(f"canny run --stage-in={first} --stage-in={second} -- sh -c 'cat b; test ! -w ../a:b'", cwd=target)
    assert done.stdout == "2\n"


def test_variables_give_lists_and_an_input_elsewhere_does_no_harm(alice, target):
    alice.sh("echo 1 >a; echo 2 >b; touch target/table")
    env = {"CANNY_STAGE_IN": "../a:x,../b:y", "CANNY_INPUT": "table:/usr:missing"}
    done = alice.job(target, "cat x y; test ! -w table; canny run -- true", env=env)
    assert done.stdout == "1\n2\n" and "missing does not exist" in done.stderr


def test_what_cannot_work_is_refused_before_anything_changes(alice, workdir, target, assert_clean):
    alice.sh("mkdir source target/d; touch file; mkfifo fifo; ln -s ../source target/away; ln -s none target/dangling")
    for flags, complaint in {
            "--input=missing": "does not exist", "--input=away": "outside the target",
            "--input=.": "the target with it", "--input=dangling": "symlink",
            "--stage-in=..": "the target with it", "--stage-in=../fifo": "neither",
            "--stage-in=../missing:x": "does not exist", "--stage-in=../source:../missing": "create it first",
            "--stage-in=../source:../file": "not a directory", "--stage-in=../file:d": "=../file:d/file",
            "--stage-in=../source:": "empty path", "--stage-in=../source:.canny-lock": "keeps that name",
            "--stage-in=../source:../scratch": "cover the scratch", "--input=d --stage-in=../file:d/f": "overlaps",
            "--stage-in=../source:x --stage-in=../file:x": "overlaps"}.items():
        assert complaint in alice.job(target, "touch ran", *flags.split(), status=64).stderr, flags
    inner = alice.job(target, "canny run --input d -- true", status=64)
    assert "cannot apply inside" in inner.stderr and names(target) == ["away", "d", "dangling"]
    assert_clean(target)


def test_a_source_that_cannot_be_read_stops_the_job(alice, target, assert_clean):
    alice.sh("mkdir source; echo 1 >source/secret; chmod 0 source/secret; echo junk >bad.zip")
    assert "secret" in alice.job(target, "touch ran", "--stage-in=../source", status=74).stderr
    assert "cannot extract" in alice.job(target, "touch ran", "--stage-in=../bad.zip:x", status=65).stderr
    assert names(target) == []
    assert_clean(target)


def test_a_scratch_that_is_too_small_is_reported_with_the_size(alice, target, small_disk):
    disk = small_disk("tmpfs", 8 * MIB)
    alice.sh("""mkdir source; for n in 1 2 3 4; do head -c 5000000 /dev/zero >source/$n; done
                tar czf source.tgz source; truncate -s 1G sparse""")
    for flags, complaint in [(["--stage-in=../source", f"--scratch={disk}"], "need about 20 MB"),
                             (["--stage-in=../source.tgz:x", f"--scratch={disk}"], "need more"),
                             (["--stage-in=../source", "--scratch-limit=10M"], "its limit is")]:
        done = alice.job(target, "touch ran", *flags, status=74)
        assert "too small" in done.stderr and complaint in done.stderr and names(disk) == names(target) == []
    alice.job(target, "true", "--stage-in=../sparse", f"--scratch={disk}")


def test_without_a_namespace_inputs_are_refused(alice, target):
    alice.sh("touch target/table")
    done = alice.run("unshare", "--map-root-user", "sh", "-ec", """echo 0 >/proc/sys/user/max_mnt_namespaces
        exec canny run --capture=local -t target --input target/table -- touch ran""", status=74)
    assert "for the job's inputs" in done.stderr and "leave out --input" in done.stderr and names(target) == ["table"]


def test_roots_job_reads_a_staged_copy_after_it_drops_its_privileges(root, carol, target):
    root.sh("mkdir source; echo 1 >source/open; echo 2 >source/private; chmod 600 source/private")
    done = root.job(target, "setpriv --reuid=carol sh -c 'cat a/ref/open; ! cat a/ref/private'",
                    "--stage-in=../source:a/ref")
    assert done.stdout == "1\n"


@ON_NFS
def test_inputs_on_real_nfs(nfs):
    target = nfs.alice.mkdir(nfs.mnt / "target")
    nfs.alice.sh("mkdir in ../source; echo 1 >in/f; echo 2 >../source/f", cwd=target)
    nfs.alice.job(target, """test $(stat -fc%T in) = nfs; test $(stat -fc%T ../source) != nfs; test ! -w in/f
                             test $(cat in/f ../source/f a/ref | paste -sd+) = 1+2+2""",
                  "--input=in", "--stage-in=../source", "--stage-in=../source/f:a/ref")
    assert nfs.alice.run("ls", "-A", target).stdout == "in\n"
    nfs.assert_clean()


def test_a_slow_source_gets_more_workers(alice, target, slowfs):
    source = slowfs(rtt_us=30_000)
    alice.sh("mkdir src; for i in {100..299}; do echo $i >src/$i; done", cwd=source.back)
    assert "trying 32 workers" in alice.job(target, "true", "-vv", f"--stage-in={source.mnt}/src").stderr


@pytest.fixture
def slow_source(slowfs):
    """The flag that stages in a file whose copy would take a minute."""
    storage = slowfs(rtt_us=0, mbps=2)
    (storage.back / "large").write_bytes(b"x" * 128 * MIB)
    return f"--stage-in={storage.mnt}/large"


def start_slow_copy(user, target, slow_source, scratch):
    job = user.start_job(target, "touch ran", slow_source)
    wait_until(lambda: len(list(scratch.glob("canny-*/out/.canny-*"))) > 1, what="the copy to begin")
    return job


def test_a_terminal_shows_the_progress_of_the_copy(alice, target, slow_source, assert_clean):
    with Terminal(alice, "canny", "run", "-t", target, slow_source, "--", "true") as terminal:
        terminal.wait_for("staging in 1 entry")
        terminal.type("\x03")
        terminal.wait_for("before the job started")
        terminal.process.wait(None)
    assert_clean(target)


def test_a_signal_ends_the_copy_and_leaves_nothing(alice, target, slow_source, scratch, assert_clean):
    job = start_slow_copy(alice, target, slow_source, scratch)
    job.send_signal(signal.SIGTERM)
    assert "before the job started" in job.wait(128 + signal.SIGTERM).stderr and names(target) == []
    assert_clean(target)


@pytest.mark.parametrize("moment", ["copy", "job"])
def test_a_sweep_frees_the_copy_only_after_a_kill(alice, target, request, scratch, moment):
    if moment == "copy":
        job = start_slow_copy(alice, target, request.getfixturevalue("slow_source"), scratch)
    else:
        alice.sh(TREE)
        job = start_waiting(alice, target, "", "--stage-in=../tree")
    alice.canny("sweep", scratch)
    assert list(scratch.glob("canny-*/out"))
    kill_all(job)
    wait_until(lambda: alice.canny("sweep", scratch, status=None) and not list(scratch.glob("canny-*/out")))
