"""Random operations give the same results in the view as in a plain directory, and leave the same tree."""
import pytest

from model.experiment import Experiment


@pytest.mark.seeds(3)
@pytest.mark.parametrize("traits", ["moves xattrs", "inheritance xattrs", "moves xattrs checkpoints"],
                         ids=lambda traits: traits.replace(" ", "+"))
def test_on_a_local_disk(anyone, workdir, traits, seed, assert_clean):
    experiment = Experiment(anyone, workdir, traits.split())
    experiment.check(experiment.generate(seed, 200))
    assert_clean()


@pytest.mark.seeds(2)
def test_on_slow_storage(anyone, workdir, slowfs, seed, assert_clean):
    storage = slowfs(rtt_us=500)
    experiment = Experiment(anyone, workdir, ["moves", "checkpoints"], (storage.mnt, storage.back))
    experiment.check(experiment.generate(seed, 200))
    assert_clean()


@pytest.mark.seeds(3)
def test_large_files_through_tiny_scratch(alice, workdir, slowfs, seed, assert_clean):
    storage = slowfs(rtt_us=500, mbps=200)
    experiment = Experiment(alice, workdir, ["large"], (storage.mnt, storage.back), ["--scratch-limit", "2M"])
    experiment.check(experiment.generate(seed, 80))
    assert_clean()
