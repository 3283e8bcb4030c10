"""What a job leaves in a bucket, as other programs read it."""
import ast
import hashlib
import json
import os
import shutil
import stat
from decimal import Decimal

import pytest

from model.experiment import LARGE_FILES, OLD_TIMES, ORDINARY_TREE
from model.perform import RECENT_NS
from rig import s3_proxy
from rig.machine import is_sanitized
from support import GIB, MIB, PROJECT, assert_same_tree, names, snapshot
from support.buckets import (MULTIPART_SIZE, ON_ONE_SERVER, assert_nothing_hidden, key_of, objects_for, objects_in,
                             wait_for_bytes_in)
from support.transactions import listed, start_paused

STREAM = "(seq 1000000000 || true) | head -c"
TREE = f"""mkdir -p a/b 'c d'; seq 1000 >a/b/numbers; : >a/empty; {STREAM} {MULTIPART_SIZE} >a/large
    for name in 'x=1&y' 'a+b%20' 'ü?#' '<"~>' .hidden; do echo "$name" >"c d/$name"; done
    printf '#!/bin/sh\\n' >program; chmod 750 program; chmod 400 a/b/numbers; ln -s a/b link
    find . -mindepth 1 -exec touch -h -d '2001-02-03 04:05:06.123456789' {{}} +"""


@pytest.fixture
def direct(alice, workdir):
    """An empty directory for the same job without canny."""
    return alice.mkdir(workdir / "direct")


def files_of(tree):
    """An object store has nothing of a directory but its name. rclone makes xattrs of the other metadata."""
    found = snapshot(tree, times=True, ignore=["holes", "xattrs"])
    return {name: {"type": "d"} if entry["type"] == "d" else entry for name, entry in found.items()}


def test_output_is_invisible_until_the_commit_and_then_equals_a_direct_run(alice, s3, direct, workdir, assert_clean):
    alice.sh(TREE, cwd=direct)
    job = start_paused(alice, s3.url, TREE, "")
    wait_for_bytes_in(s3, MULTIPART_SIZE)
    assert s3.visible() == []
    job.proceed().wait()
    assert objects_in(s3) == objects_for(direct)
    assert_nothing_hidden(s3)
    assert_clean()

    alice.run("rclone", "copy", "--links", "--metadata", s3.remote, "by-rclone")
    assert_same_tree(files_of(workdir / "by-rclone"), files_of(direct))
    alice.run("aws", "s3", "cp", "--recursive", s3.url, "by-aws")
    assert objects_for(workdir / "by-aws") == objects_for(direct)


def test_a_failed_job_leaves_no_object_and_no_upload(alice, s3, assert_clean):
    job = start_paused(alice, s3.url, TREE, "exit 3")
    wait_for_bytes_in(s3, MULTIPART_SIZE)
    job.proceed().wait(3)
    s3.use_prefix("")
    assert (s3.keys(), s3.uploads()) == ([], [])
    assert_clean()


@pytest.mark.parametrize("size", [20 * MIB, pytest.param(GIB, marks=pytest.mark.long)])
def test_bytes_that_have_left_scratch_can_be_read_changed_and_renamed(alice, s3, direct, size):
    script = f"""mkdir d; echo early >d/small; {STREAM} {size} >d/big; {STREAM} {size // 2} >shrinks
        for at in 0 4095 {size // 2} {size - 3}; do
            printf changed | dd of=d/big bs=1 seek=$at conv=notrunc status=none
        done
        fallocate --punch-hole --offset 3M --length 6M d/big; mv d e; echo late >>e/small
        truncate -s 1000 shrinks; truncate -s 7M shrinks; echo end >>shrinks
        for file in e/* shrinks; do dd if=$file iflag=nocache count=0 status=none; cksum $file; done"""
    done = alice.job(s3.url, script, "--scratch-limit=4M", "--json", timeout=900)
    *sums, receipt = done.stdout.splitlines()
    assert sums == alice.sh(script, cwd=direct).stdout.splitlines()
    assert json.loads(receipt)["statistics"]["reclaimed_bytes"] >= size
    assert objects_in(s3) == objects_for(direct)
    assert_nothing_hidden(s3)


@pytest.mark.seeds(1)
@pytest.mark.parametrize("traits, count", [("moves", 150), ("large", 40)])
def test_random_operations_give_the_same_as_in_a_directory(alice, s3, direct, workdir, traits, count, seed):
    shutil.copytree(PROJECT / "tests/e2e/model", workdir / "model")
    alice.env["PYTHONPATH"] = workdir
    start = f"{LARGE_FILES if traits == 'large' else ORDINARY_TREE}\n{OLD_TIMES}\npython3 -Sm model"
    # The operations see the mode of the top directory.
    start = f"chmod 755 .; {start}"
    operations = alice.sh(f"{start}.generate {2 * seed + (s3.kind == 'minio')} {count} {traits}",
                          cwd=alice.mkdir(workdir / "trial")).stdout
    expected = alice.sh(f"{start}.perform plain", cwd=direct, stdin=operations).stdout
    done = alice.job(s3.url, f"{start}.perform view", "--scratch-limit=2M", "--on-conflict=theirs", stdin=operations)
    for operation, ours, theirs in zip(ast.literal_eval(operations), done.stdout.splitlines(), expected.splitlines(),
                                       strict=True):
        assert ours == theirs, operation
    assert objects_in(s3) == objects_for(direct)
    for name in names(direct):
        if stat.S_ISREG((status := (direct / name).lstat()).st_mode):
            metadata = s3.metadata(key_of(name))
            assert int(metadata["mode"], 8) == status.st_mode, name
            assert min(Decimal(metadata["mtime"]) * 10**9, RECENT_NS) == min(status.st_mtime_ns, RECENT_NS), name
    assert_nothing_hidden(s3)


def test_the_server_refuses_every_upload_that_was_corrupted_on_the_way(alice, s3, proxy, sample_job):
    corrupted = {}

    def is_first_try(request):
        identity = request.target, hashlib.sha1(request.body).digest()
        return request.is_upload and request.size > 0 and corrupted.setdefault(identity, request) is request
    proxy.always(s3_proxy.corrupt, is_first_try)
    sample_job.start().wait()
    assert {".canny-" in request.key for request in corrupted.values()} == {True, False}
    assert [request for request in corrupted.values() if (request.status or 400) < 400] == []
    assert objects_in(s3) == sample_job.objects


def test_what_s3_cannot_hold_follows_a_rule_and_gets_a_warning(alice, s3, workdir):
    done = alice.job(s3.url, r"""echo text >file; ln file twin; ln -s file pointer; mkdir vacant
                                 echo bytes >$'latin\xe9'""")
    assert s3.contents() == {"file": b"text\n", "twin": b"text\n", "pointer.rclonelink": b"file", "vacant/": b"",
                             "latin\u201bE9": b"bytes\n"}
    for name in "twin", "pointer", "vacant", "latin":
        assert name in done.stderr
    alice.run("rclone", "copy", "--links", "--local-encoding=Slash,Dot", s3.remote, "back")
    assert (workdir / "back/latin\udce9").read_text() == "bytes\n"


@ON_ONE_SERVER
@pytest.mark.parametrize("script, name", [
    ("mkfifo pipe", "pipe"),
    ("long=$(printf %0250d/ 1 2 3 4 5); mkdir -p $long; echo text >${long}deep", "deep")], ids=["FIFO", "long key"])
def test_what_has_no_rule_holds_the_job_until_it_is_left_out(alice, s3, workdir, script, name):
    assert name in alice.job(s3.url, f"echo text >file; {script}", status=75).stderr
    [row] = listed(alice, s3.url)
    for choice in "mine", "both":
        alice.canny("commit", row["id"], f"--on-conflict={choice}", status=75)
    assert row["state"] == "held" and s3.visible() == []
    alice.canny("export", row["id"], "exported")
    assert name in map(os.path.basename, names(workdir / "exported"))
    receipt = alice.canny("commit", row["id"], "--on-conflict=theirs", "--json").json()
    assert len(receipt["skipped"]) == 1 and s3.contents() == {"file": b"text\n"}
    assert_nothing_hidden(s3)


@ON_ONE_SERVER
def test_two_names_that_the_rules_give_one_key_are_not_merged_silently(alice, s3):
    done = alice.job(s3.url, "ln -s nowhere f; echo text >f.rclonelink", status=75)
    assert "f.rclonelink" in done.stderr and s3.visible() == []


@pytest.mark.parametrize("size, room", [(48 * MIB, 24 * MIB), pytest.param(4 * GIB, 256 * MIB, marks=pytest.mark.long)])
def test_one_file_passes_through_a_small_scratch_in_little_memory(alice, s3, small_disk, size, room):
    done = alice.run("time", "-f", "%M", "canny", "run", "-t", s3.url, "--scratch", small_disk("ext4", room), "--",
                     "bash", "-ec", f"head -c {size} /dev/urandom | tee big | sha1sum", timeout=1800)
    peak = int(done.stderr.split()[-1]) * 1024
    print(f"{size:,} bytes: {peak / 1e6:.0f} MB resident")
    assert peak < 300e6 or is_sanitized()
    assert alice.sh(f"rclone cat {s3.remote}/big | sha1sum", timeout=900).stdout == done.stdout
    assert_nothing_hidden(s3)
