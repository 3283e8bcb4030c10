"""What extract, cp and rm have in common: dry runs, size, Ctrl-C, jobs and network file systems."""
import os
import signal

import pytest

from support import MIB, assert_same_tree, names, snapshot, wait_until
from support.archives import directory, member, tar_of
from support.samples import leaves, make_chain, varied_tree, with_few_descriptors


@pytest.mark.parametrize("command, changes", [
    ("extract ../a.tar", {"d/new\\nline": "added", "d/old": "changed"}),
    ("cp ../d .", {"d/new\\nline": "added", "d/old": "changed"}),
    ("cp --move ../d/old made/", {"made": "added", "made/old": "added"}),
    ("rm -r d", {"d": "removed"})])
def test_a_dry_run_lists_the_changes_and_writes_nothing(alice, workdir, target, assert_clean, command, changes):
    alice.sh(r"mkdir d target/d; echo 1 | tee d/old target/d/old d/$'new\nline'; tar cf a.tar d")
    before = snapshot(target, times=True), target.stat().st_ctime_ns
    listed = alice.canny(*command.split(), "--dry-run", cwd=target).stdout.splitlines()
    assert [line.split()[1].rstrip("/") for line in listed] == [f"{target}/{path}" for path in changes]
    document = alice.canny(*command.split(), "--dry-run", "--json", cwd=target).json()
    assert {output["path"]: output["change"] for output in document["outputs"]} == changes
    assert (snapshot(target, times=True), target.stat().st_ctime_ns) == before and (workdir / "d/old").exists()
    assert_clean(target)


def test_a_dry_run_sums_up_last_and_makes_no_rescue_directory(alice, workdir, target):
    log = alice.sh("touch f; canny cp -rp f target --dry-run --rescue rescue 2>&1").stdout.splitlines()
    assert [line.split()[0] for line in log] == ["add", "canny:"]
    assert not (workdir / "rescue").exists()


@pytest.mark.parametrize("command", ["extract a.tar -C", "cp d", "cp d/.", "cp d a.tar"])
def test_the_receipt_names_a_destination_that_was_missing(alice, target, command):
    alice.sh("mkdir d; touch d/f; tar cf a.tar d")
    assert f" to {target}/new/er in " in alice.canny(*command.split(), target / "new/er").stderr


def test_a_deep_tree_needs_few_descriptors(alice, workdir, target):
    depth = 1500  # half as long again as PATH_MAX
    make_chain(alice.mkdir(workdir / "source"), depth, alice)
    (workdir / "a.tar").write_bytes(tar_of(member("dir/" * depth + "leaf", b"bottom")))
    for _ in range(2):
        with_few_descriptors(alice, "extract", "a.tar", "-C", target / "extracted")
    with_few_descriptors(alice, "cp", "--move", "source", target / "moved")
    assert leaves(alice, target) == [f"{depth + 2} leaf 6"] * 2 and not (workdir / "source").exists()
    with_few_descriptors(alice, "rm", "-r", target / "extracted", target / "moved")
    assert names(target) == []


def test_a_wide_tree_needs_few_descriptors(alice, workdir, small_disk):
    disk = small_disk("tmpfs", 64 * MIB)
    paths = [f"flat/{i}" for i in range(1500)] + [f"{i}/f" for i in range(500)]
    (workdir / "a.tar").write_bytes(tar_of(*(member(path, path.encode()) for path in paths)))
    with_few_descriptors(alice, "extract", "a.tar", "-C", disk / "extracted")
    with_few_descriptors(alice, "cp", disk / "extracted", disk / "copied")
    assert all((disk / "copied" / path).read_text() == path for path in paths)
    with_few_descriptors(alice, "rm", "-r", disk / "extracted", disk / "copied")
    assert names(disk) == []


def test_the_destination_may_lie_in_the_scratch_directory(alice, workdir, scratch):
    alice.sh('echo 1 >f; tar c f | canny extract - -C "$TMPDIR/a" --scratch "$TMPDIR"; cd "$TMPDIR"; '
             'canny cp a b; canny rm -r a')
    assert names(scratch) == ["b", "b/f"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_rolls_back_an_extraction_that_waits_for_input(alice, target, assert_clean, number):
    reader, writer = os.pipe()
    extracting = alice.start("canny", "extract", "-", "-C", target, stdin=reader)
    os.close(reader)
    with open(writer, "wb") as pipe:
        pipe.write(tar_of(directory("d"), member("d/f", b"1"), member("d/g", bytes(2 * MIB)))[:MIB])
        pipe.flush()
        wait_until(lambda: list(target.glob(".canny-*/f")))
        extracting.send_signal(number)
        assert "rolled back" in extracting.wait(-number, timeout=10).stderr
    assert names(target) == []
    assert_clean(target)


@pytest.mark.parametrize("command", ["cp --move d", "extract a.tar -C"])
def test_ctrl_c_does_not_wait_for_the_backlog(alice, workdir, slowfs, assert_clean, command):
    fs = slowfs(mbps=2)  # which would take a minute
    alice.sh("mkdir d; head -c 120M /dev/zero | split -b 20M - d/; tar cf a.tar d")
    running = alice.start("canny", *command.split(), fs.mnt)
    wait_until(lambda: fs.counters()["files_created"] > 1)
    running.send_signal(signal.SIGINT)
    running.wait(-signal.SIGINT, timeout=30)
    assert names(fs.back) == [] and len(names(workdir / "d")) == 6
    assert_clean(fs.back)


@pytest.mark.parametrize("status, expected", [(0, ["copied", "copied/f", "d", "d/f"]), (3, ["old", "old/f"])])
def test_inside_a_job_they_share_its_fate(alice, target, assert_clean, status, expected):
    alice.sh("mkdir d target/old; echo 1 | tee d/f target/old/f; tar cf a.tar d")
    done = alice.job(target, f"canny extract ../a.tar; canny cp d copied; canny rm -r old; cat */f; exit {status}",
                     status=status)
    assert done.stdout == "1\n1\n" and done.stderr.count("when the job commits") == 3
    assert names(target) == expected
    assert_clean(target)


@pytest.mark.parametrize("flag", ["--move", "--hold"])
def test_inside_a_job_nothing_is_held_or_moved_in(alice, workdir, target, flag):
    alice.sh("touch f")
    assert "job" in alice.job(target, f"canny cp {flag} ../f .", status=64).stderr
    assert (workdir / "f").exists() and names(target) == []


@pytest.mark.parametrize("inside", ["env -u CANNY_TXN -u CANNY_OUT", "canny run -t inner --"])
def test_a_move_into_a_job_is_refused_whatever_the_variables_say(alice, workdir, target, inside):
    alice.sh("touch f")
    assert "--move into a job" in alice.job(target, f"{inside} canny cp --move {workdir}/f {target}", status=64).stderr
    assert (workdir / "f").exists()


def test_inside_a_job_a_destination_elsewhere_commits_at_once(alice, workdir, target):
    alice.mkdir(workdir / "elsewhere")
    alice.job(target, "echo 1 >f; canny cp --move f ../elsewhere; exit 3", status=3)
    assert names(workdir / "elsewhere") == ["f"]


def test_a_second_client_of_glusterfs_sees_the_results(alice, workdir, gluster):
    first, second = gluster
    tree = varied_tree(alice, workdir)
    alice.sh('tar cS tree | canny extract -p - -C "$1/extracted"; canny cp tree "$1/copied"', first)
    for copy in "extracted/tree", "copied":
        assert_same_tree(second / copy, tree, ignore=["holes", "xattrs"])
    alice.sh("chmod -R u+w .; canny rm -r extracted copied", cwd=first)
    wait_until(lambda: os.listdir(second) == [])
