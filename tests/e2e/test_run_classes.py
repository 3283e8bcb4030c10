"""--direct files bypass the transaction, and --temp entries never leave scratch."""
import errno
import fcntl
import os

import pytest

from support import names
from support.transactions import start_waiting

CLASSES = ["--direct=*.log", "--temp=*.tmp", "--temp=spill/"]
RENAME = "rename() { python3 -c 'import os, sys\ntry: os.rename(*sys.argv[1:])\n" \
         "except OSError as error: print(error.errno)' \"$@\"; }\n"


def files(directory):
    return {name: (directory / name).read_text() for name in names(directory) if (directory / name).is_file()}


@pytest.mark.parametrize("status, others", [(0, {"logs/result": ""}), (1, {})])
def test_a_direct_file_grows_live_and_survives(anyone, target, status, others, assert_clean):
    anyone.sh("echo 0 >old.log", cwd=target)
    job = anyone.start_job(target, f"""mkdir logs; touch logs/result; exec 3>logs/new.log; echo 1 >&3; echo 1 >>old.log
        echo waiting; until [ -e ../go ]; do sleep 0.02; done; echo 2 >&3; exit {status}""", *CLASSES)
    job.wait_for("waiting")
    assert [(target / name).read_text() for name in ("logs/new.log", "old.log")] == ["1\n", "0\n1\n"]
    assert not (target / "logs/result").exists()
    (target.parent / "go").touch()
    job.wait(status)
    assert files(target) == {"logs/new.log": "1\n2\n", "old.log": "0\n1\n", **others}
    assert_clean(target)


def test_the_job_sees_what_others_add_to_a_direct_file(alice, target):
    alice.sh("echo 1 >a.log", cwd=target)
    done = alice.sh("""canny run --direct='*.log' -- sh -c 'cat a.log; echo 2 >&7; cat a.log; echo 3 >>a.log' 7>>a.log
                       cat a.log""", cwd=target)
    assert done.stdout.split() == list("1" "12" "123")


@pytest.mark.parametrize("lock", ["flock", "lockf"])
def test_a_lock_on_a_direct_file_reaches_the_target(alice, target, lock):
    job = alice.start_job(target, f"""exec python3 -c 'import fcntl, time; file = open("a.log", "w")
fcntl.{lock}(file, fcntl.LOCK_EX); print("locked", flush=True); time.sleep(300)'""", *CLASSES).wait_for("locked")
    with open(target / "a.log", "a") as file:
        with pytest.raises(BlockingIOError):
            getattr(fcntl, lock)(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        job.popen.terminate()
        job.wait(143)
        getattr(fcntl, lock)(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_temp_entries_never_reach_the_target(alice, slowfs, assert_clean):
    storage = slowfs()
    done = alice.job(alice.mkdir(storage.mnt / "out"), """
        mkdir -p d/spill/deep; head -c 20M /dev/urandom | tee d/spill/deep/f >a.tmp; ln -s x link.tmp
        canny checkpoint; cmp a.tmp d/spill/deep/f; echo x >d/result""", *CLASSES, "--json")
    assert names(storage.back / "out") == ["d", "d/result"]
    assert storage.counters()["bytes_written"] < 100_000 and done.json()["statistics"]["bytes"] == 2
    assert_clean(storage.back)


def test_an_old_entry_is_not_temp_whatever_its_name(alice, target):
    alice.sh("echo old >a.tmp; echo old >b.tmp", cwd=target)
    alice.job(target, "echo new >>a.tmp; rm b.tmp", *CLASSES)
    assert files(target) == {"a.tmp": "old\nnew\n"}


@pytest.mark.parametrize("script, refused, committed, rolled_back", [
    ("echo x >a.tmp; rename a.tmp a", False, {"a": "x\n"}, {}),
    ("mkdir spill; echo x >spill/f; rename spill d", False, {"d/f": "x\n"}, {}),
    ("echo x >a; sleep 0.3; rename a a.tmp; cat a.tmp >b", False, {"b": "x\n"}, {}),
    ("mkdir d; echo x >d/f; sleep 0.3; rename d spill", False, {}, {}),
    ("rename old old.tmp", True, {}, {}),
    ("mkdir spill; rename old spill/old", True, {}, {}),
    ("echo x >a.log; rename a.log a; echo y >>a", False, {"a": "x\ny\n"}, {"a": "x\ny\n"}),
    ("echo x >a.log; rename a.log b.log; echo y >a.log", False, *[{"a.log": "y\n", "b.log": "x\n"}] * 2),
    ("echo x >a; rename a a.log", False, {"a.log": "x\n"}, {})])
@pytest.mark.parametrize("status", [0, 1])
def test_a_rename_across_classes(alice, target, script, refused, committed, rolled_back, status, assert_clean):
    alice.sh("echo old >old", cwd=target)
    done = alice.job(target, f"{RENAME}{script}; exit {status}", *CLASSES, status=status)
    assert done.stdout == (f"{errno.EXDEV}\n" if refused else "")
    assert files(target) == {"old": "old\n", **(rolled_back if status else committed)}
    assert_clean(target)


def test_mv_copies_an_old_file_into_the_temp_class(alice, target):
    alice.sh("echo old >old", cwd=target)
    job = start_waiting(alice, target, "mv old old.tmp; cat old.tmp", *CLASSES)
    assert "old" in os.listdir(target) and job.stdout.startswith("old\n")
    job.proceed().wait()
    assert names(target) == []


def test_a_pattern_that_cannot_match_is_refused(alice, target):
    assert "gitignore" in alice.job(target, "touch started", "--direct=../log", status=64).stderr
    assert names(target) == []
