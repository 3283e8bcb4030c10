"""The recipes for workflow managers, on real Slurm."""
import re
import shutil

import pytest

from support import PROJECT, require, wait_until
from support.transactions import visible

# No rule knows of canny. `flaky` writes a file that it does not declare, which Snakemake would leave behind.
SNAKEFILE = """
rule all:
    input: "total"
rule steady:
    output: "out/steady"
    shadow: "shallow"
    shell: "echo 1 >{output}"
rule flaky:
    output: "out/flaky"
    log: "logs/flaky"
    shell: "echo 2 >{output}; touch undeclared; cat ../mended 2>{log}"
rule total:
    input: "out/steady", "out/flaky"
    output: "total"
    shell: "cat {input} >{output}"
"""


@pytest.fixture
def snakemake(login, target, workdir):
    """Runs Snakemake with the example's profile. With CI=true it asks for the jobs' states every second."""
    require("snakemake")
    shutil.copytree(PROJECT / "examples/snakemake", workdir / "profile")

    def start(snakefile, *arguments):
        (workdir / "Snakefile").write_text(snakefile)
        return login.user.start("snakemake", "--profile", workdir / "profile", "--snakefile", workdir / "Snakefile",
                                *arguments, env={"CI": "true"})
    return start


def outputs(target):
    return [name for name in visible(target) if not name.startswith((".snakemake", "slurm-"))]


@pytest.mark.long
def test_snakemake_reports_a_failed_rule_and_goes_on_when_it_is_mended(snakemake, target, workdir, assert_clean):
    assert "Error in rule flaky" in snakemake(SNAKEFILE, "--keep-going").wait(1, timeout=180).stderr
    assert outputs(target) == ["logs", "logs/flaky", "out", "out/steady"]
    assert "mended: No such file" in (target / "logs/flaky").read_text()
    assert_clean(target)

    (workdir / "mended").touch()
    snakemake(SNAKEFILE).wait(timeout=180)
    assert (target / "total").read_text() == "1\n2\n"
    assert sum("canny: committed" in log.read_text() for log in target.glob("slurm-*.out")) == 3
    assert "Nothing to be done" in snakemake(SNAKEFILE).wait(timeout=180).stderr
    assert_clean(target)


@pytest.mark.long
def test_snakemake_hides_a_shadow_rule_and_reports_its_cancellation(snakemake, login, target, workdir, assert_clean):
    head = snakemake(f"""
rule slow:
    output: "result"
    shadow: "shallow"
    shell: "echo partial >{{output}}; echo $SLURM_JOB_ID >{workdir}/job; sleep 300"
""")
    job = wait_until(lambda: (workdir / "job").exists() and (workdir / "job").read_text().strip(), 180)
    assert not [name for name in visible(target) if name.endswith("result")]
    login.run("scancel", job)
    assert "Error in rule slow" in head.wait(1, timeout=180).stderr
    assert outputs(target) == []
    assert_clean(target)


# This follows the protocol of the .command.run that Nextflow writes for a task. It is not Nextflow's script.
COMMAND_RUN = """#!/bin/bash
#SBATCH -o {task}/.command.log
#SBATCH --no-requeue
#SBATCH --signal B:USR2@30
#SBATCH {options}
trap 'printf ${{status:=$?}} >{task}/.exitcode; exit $status' EXIT
trap 'kill $!' TERM INT USR2
touch {task}/.command.begin
ln -s {input} input
bash -ue .command.sh > >(tee .command.out) 2> >(tee .command.err >&2) &
wait $!
status=$?
wait
"""


@pytest.mark.parametrize("ending, exitcodes", [("success", [0]), ("failure", [3]), ("USR2", [140, 143]),
                                               ("scancel", [143])])
def test_a_task_that_follows_nextflows_protocol(login, target, workdir, assert_clean, ending, exitcodes):
    options = re.search(r"clusterOptions = '(.*)'", (PROJECT / "examples/nextflow.config").read_text())[1]
    (workdir / "reads").write_text("ACGT\n")
    (target / ".command.run").write_text(COMMAND_RUN.format(task=target, options=options, input=workdir / "reads"))
    (target / ".command.sh").write_text(
        f"cp input result; echo working >&2; until [ -e ../go ]; do sleep 0.05; done; exit {exitcodes[0]}\n")
    job = login.run("sbatch", ".command.run").stdout.split()[-1]

    # Nextflow sees the task start, and a user sees its messages, but nobody sees its output.
    wait_until(lambda: (target / ".command.err").exists() and (target / ".command.err").read_text() == "working\n")
    assert visible(target) == [f".command.{end}" for end in ("begin", "err", "log", "out", "run", "sh")]
    if ending == "USR2":
        login.run("scancel", "--batch", "--signal=USR2", job)
    elif ending == "scancel":
        login.run("scancel", job)
    else:
        (workdir / "go").touch()

    # Nextflow reads the outputs as soon as .exitcode exists.
    wait_until((target / ".exitcode").exists)
    assert (target / "result").read_text() == "ACGT\n" and (target / "input").is_symlink()
    assert int((target / ".exitcode").read_text()) in exitcodes
    login.ending(job)
    assert_clean(target)
