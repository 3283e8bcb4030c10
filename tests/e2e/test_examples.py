"""The job scripts in examples/ do what they say."""
import pytest

from support import PROJECT, names, require, wait_until


@pytest.fixture
def results(login, target, assert_clean):
    """Runs an example to its end, and returns the text of each file in results/."""
    def run(example, *arguments):
        script = target.parent / example
        script.write_bytes((PROJECT / "examples" / example).read_bytes())
        job = login.run("sbatch", "--parsable", script, *arguments).stdout.strip()
        wait_until(lambda: not login.queue())
        assert login.ending(job) == "COMPLETED"
        assert_clean(target)
        top = target / "results"
        return {name: (top / name).read_text() for name in names(top) if (top / name).is_file()}
    return run


def lines(form, numbers):
    return "".join(form.format(number) + "\n" for number in numbers)


def test_steps(results):
    assert results("steps.sbatch") == {"numbers": lines("{}", range(1000))}


def test_array(results):
    files = results("array.sbatch")
    assert sorted(files.pop("index").splitlines()) == [f"sample {task}" for task in range(1, 5)]
    assert files == {f"samples/{task}": lines("{}", range(1, task + 1)) for task in range(1, 5)}


def test_checkpoints(results):
    results("checkpoints.sbatch", 20)
    assert results("checkpoints.sbatch") == {"state.cpt": "30\n", "trajectory": lines("frame {}", range(1, 31)),
                                             "progress.log": lines("starting after step {}", [0, 20])}


def test_without_plugin(results, plugstack):
    plugstack(None)
    assert "".join(results("without-plugin.sbatch").values()) == lines("{}", range(1, 1001))


@pytest.mark.long
def test_snakemake(alice, target, assert_clean):
    require("snakemake")
    (target / "Snakefile").write_bytes((PROJECT / "examples/Snakefile").read_bytes())
    assert alice.run("snakemake", "--cores=2", cwd=target).stderr.count("canny: committed") == 2
    assert [(target / f"results/{count}/sum").read_text() for count in (10, 100)] == ["55\n", "5050\n"]
    assert "Nothing to be done" in alice.run("snakemake", "--cores=2", cwd=target).stderr
    assert_clean(target)
