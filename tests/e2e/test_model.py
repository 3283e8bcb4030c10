"""Random operations give the same results in the view as in a plain directory, and leave the same tree."""
import pytest

from model.experiment import Experiment
from support.directory_capture import SharedCaptureUser

SETTINGS = {
    "moves": ("moves xattrs", ""),
    "inheritance": ("inheritance xattrs checkpoints pauses", ""),
    "checkpoints": ("moves xattrs checkpoints", ""),
    "held": ("moves xattrs pauses", "--hold"),
    "cramped": ("moves checkpoints", "--scratch-limit 1M --direct *.log"),
}
LOCAL_SETTINGS = [
    pytest.param("alice", "moves xattrs pauses", "", id="moves"),
    pytest.param("root", "inheritance xattrs pauses tmpfs", "--hold", id="inheritance-as-root"),
    pytest.param("alice", "large pauses", "", id="large"),
    pytest.param("root", "moves xattrs tmpfs", "", id="moves-as-root", marks=pytest.mark.long),
    pytest.param("alice", "inheritance xattrs pauses", "", id="inheritance", marks=pytest.mark.long),
]
REGRESSIONS = {
    "a directory's time outlasts a checkpoint": [
        ("utime", "a", 1104838029093826316), ("checkpoint",), ("truncate", "a/a", 9049)],
    "a replaced file does not linger in a directory that goes": [
        ("truncate", "a/b/c/d", 4), ("rename", "a/b/c/d", "f", "replace"), ("rmdir", "a/b/c")],
    "a colleague's file keeps its time through two checkpoints": [
        ("append", "b/d", 577536, 324), ("checkpoint",), ("link", "b/d", "f"), ("checkpoint",), ("unlink", "f")],
    "a directory that cannot be searched can be changed and moved": [
        ("chmod", "a", 0o644), ("chmod", "b", 0), ("checkpoint",), ("chmod", "b", 0o755),
        ("rename", "a", "d/x", "replace")],
    "a lock goes with its open file": [
        ("open", 0, "c", "RDWR"), ("lock_range", "c", "WRLCK", 0, 9), ("lock_range", 0, "WRLCK", 0, 9)],
    "a checkpoint overtakes the transfer of an open file": [
        ("open", 0, "f", "RDWR CREAT"), ("write", 0, 0, 20 << 20, 1), ("checkpoint",)],
}


@pytest.mark.parametrize("operations", REGRESSIONS.values(), ids=REGRESSIONS.keys())
def test_a_sequence_that_once_differed(alice, workdir, slowfs, operations):
    storage = slowfs(rtt_us=500, mbps=40)
    Experiment(alice, workdir, [], (storage.mnt, storage.back), ["--direct", "*.log"]).check(operations)


@pytest.mark.seeds(2)
@pytest.mark.parametrize("traits, flags", SETTINGS.values(), ids=SETTINGS.keys())
def test_on_a_local_disk(anyone, workdir, traits, flags, seed, assert_clean):
    experiment = Experiment(anyone, workdir, traits.split(), flags=flags.split())
    experiment.check(experiment.generate(seed, 200))
    assert_clean()


@pytest.mark.seeds(2)
def test_on_slow_storage(anyone, workdir, slowfs, seed, assert_clean):
    storage = slowfs(rtt_us=500)
    experiment = Experiment(anyone, workdir, ["moves", "checkpoints", "pauses"], (storage.mnt, storage.back))
    experiment.check(experiment.generate(seed, 200))
    assert_clean()


@pytest.mark.seeds(2)
@pytest.mark.parametrize("traits", ["large", "large checkpoints"], ids=["plain", "checkpoints"])
def test_large_files_through_tiny_scratch(alice, workdir, slowfs, traits, seed, assert_clean):
    storage = slowfs(rtt_us=500, mbps=200)
    experiment = Experiment(alice, workdir, traits.split(), (storage.mnt, storage.back), ["--scratch-limit", "2M"])
    experiment.check(experiment.generate(seed, 80))
    assert_clean()


@pytest.mark.seeds(1)
@pytest.mark.parametrize("anyone, traits, flags", LOCAL_SETTINGS, indirect=["anyone"])
def test_with_local_capture(anyone, workdir, small_disk, traits, flags, seed, assert_clean):
    """canny trusts the times of files on the sandbox's disk, and never on tmpfs."""
    scratch = ["--scratch", small_disk("tmpfs", 256 << 20)] * ("tmpfs" in traits)
    experiment = Experiment(anyone, workdir, ["local", *traits.split()],
                            flags=["--capture=local", *scratch, *flags.split()])
    experiment.check(experiment.generate(seed, 50 if "large" in traits else 200))
    assert_clean()


@pytest.mark.seeds(1)
@pytest.mark.parametrize("traits", ["moves xattrs", pytest.param("inheritance xattrs", marks=pytest.mark.long),
                                    pytest.param("large", marks=pytest.mark.long)])
def test_with_shared_capture(login, workdir, traits, seed, assert_clean):
    experiment = Experiment(SharedCaptureUser(login.user), workdir, ["local", "shared", *traits.split()])
    experiment.check(experiment.generate(seed, 50 if "large" in traits else 200))
    assert_clean()
