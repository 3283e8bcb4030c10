"""--checksums records the SHA-256 of each output, and `canny verify` compares the target with it."""
import hashlib
import os

import pytest

from support import MIB, wait_until
from support.nodes import MODES, flags
from support.transactions import hold, kill_all, start_paused, stop_at

OLD_TREE = "seq 5000 | tee edited log replaced rewritten moved mode linked gone untouched; ln linked twin"
CHANGES = r"""
    mkdir -p new/deep; seq 9 >new/deep/f; ln new/deep/f hard; ln -s hard soft; : >empty
    echo a >sparse; truncate -s 3M sparse; echo b >>sparse; truncate -s 5M sparse; truncate -s 1M hole
    head -c 20M /dev/urandom >large
    printf X 1<>edited; echo more >>log; echo new >replaced; echo new >linked
    head -c 20000 /dev/zero 1<>rewritten; mv moved new/moved; chmod 600 mode; rm gone"""
OUTPUTS = "new/deep/f hard empty sparse hole large edited log replaced linked rewritten new/moved mode".split()


def commit(user, target, script, *options, **keywords):
    return user.job(target, script, "--checksums", "--json", *options, **keywords).json()["id"]


def recorded(user, name):
    return {each["path"]: each["sha256"] for each in user.canny("show", name, "--sums", "--json").json()["sums"]}


def assert_sums(user, name, target, paths):
    __tracebackhide__ = True
    assert recorded(user, name) == {str(path): hashlib.sha256((target / path).read_bytes()).hexdigest()
                                    for path in paths}


def problems(user, name, *options, status=65):
    found = user.canny("verify", name, "--json", *options, status=status).json()["problems"]
    return {each["path"]: each["result"] for each in found}


def wait_until_complete(user, job, count):
    def outputs():
        return user.canny("show", job.id, "--json").json()["outputs"]
    wait_until(lambda: sum(each["complete"] for each in outputs()) == count)


def flip_a_byte(path):
    before = path.stat()
    with open(path, "r+b") as file:
        byte = os.pread(file.fileno(), 1, before.st_size // 2)
        os.pwrite(file.fileno(), bytes([byte[0] ^ 1]), before.st_size // 2)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("how", ["view", "local", "held", "added by the commit"])
def test_each_kind_of_output_has_its_checksum(alice, target, how):
    alice.sh(OLD_TREE, cwd=target)
    if how in ("view", "local"):
        name = commit(alice, target, CHANGES, f"--capture={how}")
    else:
        name = hold(alice, target, CHANGES, *["--checksums"] * (how == "held"))
        assert "has not ended" in alice.canny("verify", name, status=64).stderr
        alice.canny("commit", name, *["--checksums"] * (how != "held"))
    assert_sums(alice, name, target, {*OUTPUTS, *recorded(alice, name).keys() & {"twin"}})
    assert problems(alice, name, status=0) == {}


@pytest.mark.parametrize("command", ["cp tree", "extract tree.tar -C", "run -t"])
def test_bytes_that_ship_in_order_are_not_read_back(alice, slowfs, command):
    storage = slowfs(rtt_us=0)
    alice.sh("mkdir tree; head -c 24M /dev/urandom >tree/large; seq 100000 >tree/small; tar cf tree.tar tree")
    # The kernel may reorder a job's writes, and only scratch can then save the reads.
    job = ["--", "cp", "-r", "tree", storage.mnt] * command.startswith("run")
    receipt = alice.canny(*command.split(), storage.mnt, "--json", *(job or ["--scratch-limit=8M"]),
                          env={"CANNY_CHECKSUMS": "1"}).json()
    assert storage.counters()["bytes_read"] < MIB // 4
    assert_sums(alice, receipt["id"], storage.back, ["tree/large", "tree/small"])


@pytest.mark.parametrize("size", ["10000", "3M"], ids=["in scratch", "only on the target"])
def test_a_file_that_changes_after_it_has_shipped(alice, target, size):
    edits = {"append": "echo more >>$f", "rewrite": "printf X 1<>$f", "shrink": "truncate -s 5000 $f",
             "grow": "truncate -s +9000 $f", "punch": "fallocate -p -o 4096 -l 4096 $f", "again": "echo new >$f",
             "chmod": "chmod 400 $f", "regrow": "truncate -s -3 $f; truncate -s +3 $f", "clear": ": >$f"}
    job = start_paused(alice, target, f"for f in {' '.join(edits)}; do head -c {size} /dev/urandom >$f; done",
                       "\n".join(f"f={name}; {edit}" for name, edit in edits.items()),
                       "--checksums", "--scratch-limit=2M")
    wait_until_complete(alice, job, len(edits))
    job.proceed().wait()
    assert_sums(alice, job.id, target, edits)


def test_an_append_continues_the_checksum_of_a_large_file(alice, slowfs):
    storage = slowfs(rtt_us=0)
    job = start_paused(alice, storage.mnt, "seq 2000000 >log", "echo more >>log", "--checksums",
                       "--scratch-limit=8M")
    wait_until_complete(alice, job, 1)
    before = storage.counters()["bytes_read"]
    job.proceed().wait()
    assert storage.counters()["bytes_read"] - before < MIB
    assert_sums(alice, job.id, storage.back, ["log"])


def test_a_hedge_copy_has_the_checksum(alice, slowfs):
    storage = slowfs(rtt_us=500, tail_every=10, tail_mbps=0.2)
    alice.sh("mkdir parts; head -c 24M /dev/urandom | split -b 2M - parts/")
    name = alice.canny("cp", "--checksums", "--json", "parts", storage.mnt).json()["id"]
    assert_sums(alice, name, storage.back, [f"parts/{path.name}" for path in (alice.cwd / "parts").iterdir()])


@pytest.mark.parametrize("policy", ["theirs", "both"])
def test_checksums_follow_conflicts_and_merged_appends(alice, target, policy):
    alice.sh("seq 5000 | tee log edited", cwd=target)
    name = hold(alice, target, "echo 1 >>log; echo 1 >>new.log; echo 1 >f; printf X 1<>edited", "--checksums")
    alice.sh("echo 2 | tee -a log new.log f; printf YY 1<>edited", cwd=target)
    alice.canny("commit", name, f"--on-conflict={policy}")
    assert (target / "new.log").read_text() == "2\n1\n"
    published = {"theirs": [], "both": [f"f.conflict-{name}", f"edited.conflict-{name}"]}
    assert_sums(alice, name, target, ["log", "new.log", *published[policy]])


def test_checksums_follow_files_through_checkpoints(alice, target):
    done = alice.job(target, """
        mkdir a b again; for f in a/f a/out b/f again/f log tmp gone; do echo $f >$f; done; canny checkpoint
        mv a c; mv b a; mv c/out out; echo more >>log; rm gone; canny checkpoint
        mv tmp final; rm -r again; mkdir again; echo new >again/f; canny checkpoint
        echo lost >log; exit 1""", "--checksums", "--json", status=1)
    assert_sums(alice, done.json()["id"], target, ["a/f", "c/f", "out", "again/f", "log", "final"])


def test_sha256sum_accepts_odd_names_and_several_targets(alice, target):
    other = alice.mkdir(alice.cwd / "other")
    alice.sh("echo old >log", cwd=other)
    name = commit(alice, target, rf"""for f in - ' x' '*x' 'a\b' $'a\nb' $'cr\r' $'\xff'; do echo "$f" >"./$f"; done
                                      echo 1 >{other}/f; echo more >>{other}/log""", "-t", other)
    assert alice.sh(f"canny show {name} --sums | sha256sum --strict -c", cwd=target).stdout.count(": OK\n") == 9
    flip_a_byte(other / "log")
    assert problems(alice, name) == {str(other / "log"): "changed"}


@MODES
def test_a_job_on_two_nodes_has_checksums(login, slurm, target, mode):
    out = target / "out"
    name = login.run("srun", *flags(slurm, out, mode), "--canny-checksums", "--canny-json", "bash", "-c",
                     f"seq $SLURM_PROCID 9999 >{out}/$SLURM_PROCID").json()["id"]
    assert_sums(login, name, out, ["0", "1"])


@pytest.mark.parametrize("state", ["attaching", "done"])
def test_a_recovered_commit_has_checksums_and_leaves_out_what_it_skipped(alice, slowfs, state):
    storage = slowfs(rtt_us=10000)
    alice.sh("echo old >log; mkdir -p gone/{1..3}/a/b/c/d/e", cwd=storage.back)
    job = start_paused(alice, storage.mnt, "echo 1 | tee f taken; echo 1 >>log; rm -r gone", "",
                       "--checksums", "--on-conflict=theirs")
    alice.sh("echo theirs >taken", cwd=storage.mnt)
    stop_at((state, "done"), job.proceed(), storage.back)
    kill_all(job)
    alice.canny("recover", storage.mnt)
    shown = alice.canny("show", job.id, "--json").json()
    assert "taken" not in [each["path"] for each in shown["outputs"]]
    assert [each["path"] for each in shown["receipt"]["skipped"]] == ["taken"]
    assert_sums(alice, job.id, storage.back, ["f", "log"])


def test_verify_names_what_is_changed_or_missing(alice, target):
    name = commit(alice, target, "mkdir d; seq 5000 | tee same flipped gone fifo link closed >d/f")
    alice.run("cp", "-a", target, "copy")
    assert "verified 7 files" in alice.canny("verify", name).stderr
    alice.sh("chmod 0 closed", cwd=target)
    assert problems(alice, name, status=74) == {"closed": "unchecked"}
    flip_a_byte(target / "flipped")
    alice.sh("chmod 600 closed; rm -r gone d fifo; mkfifo fifo; ln -sf same link", cwd=target)
    assert problems(alice, name) == {"flipped": "changed", "fifo": "changed", "link": "changed",
                                     "gone": "missing", "d/f": "missing"}
    assert "changed    flipped\n" in alice.canny("verify", name, status=65).stdout
    assert problems(alice, name, "--in", "copy", status=0) == {}


def test_verify_reads_past_the_cache(alice, slowfs):
    storage = slowfs(rtt_us=0)
    name = commit(alice, storage.mnt, "seq 5000 >f")
    with open(storage.mnt / "f", "rb") as cached:
        cached.read()
        flip_a_byte(storage.back / "f")
        assert problems(alice, name) == {"f": "changed"}


def test_without_the_option_verify_says_how_to_have_it(alice, target):
    name = alice.job(target, "echo 1 >f", "--json").json()["id"]
    assert "--checksums" in alice.canny("verify", name, status=64).stderr
    assert "--checksums" in alice.canny("show", name, "--sums", status=64).stderr
    assert "rolled back" in alice.canny("verify", commit(alice, target, "echo 1 >g; false", status=1), status=64).stderr
    assert "--checksums cannot apply" in alice.job(target, "canny run --checksums -- true", status=64).stderr
