"""No task or MPI rank writes past the transaction of a `canny run` unnoticed."""
import shutil

import pytest

from support import names, wait_until
from support.nodes import MPI, build_ranks

REFUSAL = "whose tasks would write past the transaction"


@pytest.fixture(scope="module")
def ranks():
    return build_ranks()


def test_mpiexec_on_one_node_runs_its_ranks_in_the_view(login, target, ranks):
    job = login.sbatch("-N1", "-n2", env=MPI, script=f"""
        canny run -t direct -- mpiexec.mpich {ranks} direct shared
        canny run -t script -- sh -c 'mpiexec.mpich -launcher fork {ranks} script shared'
        canny run -t failed -- mpiexec.mpich sh -c 'touch failed/$PMI_RANK; exit 3'""")
    assert login.ending(job) == "FAILED" and REFUSAL not in login.log(job), login.log(job)
    assert names(target / "direct") == names(target / "script") == ["all", "rank.0", "rank.1"]
    assert not (target / "failed").exists()


@pytest.mark.parametrize("outside, inside, has_plugin", [
    pytest.param("sbatch -W -N2 -o ../log --wrap", "mpiexec.mpich touch bypassed", True, marks=pytest.mark.long),
    ("srun -N1 sh -c", f"sh -c '{shutil.which('srun')} --overlap --export=NONE /bin/touch bypassed; :'", False),
    ("salloc -N2 sh -c", "mpiexec.mpich touch bypassed", False),
    ("sh -c", "sh -c 'srun touch bypassed'", True)], ids=["batch", "step", "salloc", "no-job"])
def test_a_step_that_would_bypass_the_view_is_refused(login, target, workdir, plugstack, outside, inside, has_plugin):
    if not has_plugin:
        plugstack(None)
    login.run(*outside.split(), f"canny run -- {inside} 2>../errors", status=64)
    wait_until(lambda: not login.queue(), what="Slurm to release the step")
    assert REFUSAL in (workdir / "errors").read_text() and names(target) == []


def test_steps_that_are_safe_still_run_and_keep_the_users_prolog(login, target, workdir):
    (workdir / "prolog").write_text(f'#!/bin/sh\necho "$1" >>{workdir}/prologs\n')
    (workdir / "prolog").chmod(0o755)
    (workdir / "job").write_text("""
        srun --canny-txn=flag sh -c 'srun --overlap touch flag/f'
        srun canny run -t command -- touch command/f
        srun --prolog=none hostname >lost
        sbatch -W -o /dev/null --wrap 'srun touch ../submitted'
        exit 3""")
    job = login.sbatch(script="canny run -- sh -e ../job", env={"SLURM_PROLOG": workdir / "prolog"})
    assert (login.ending(job), login.record(job)["ExitCode"]) == ("FAILED", "3:0"), login.log(job)
    assert names(target) == ["command", "command/f", "flag", "flag/f"] and (workdir / "submitted").exists()
    assert "unchanged" not in login.log(job) and "a transaction of its own has committed" in login.log(job)
    assert [line.rpartition("/")[2] for line in (workdir / "prologs").read_text().split()] == [
        "sh", "touch", "canny", "touch"]


@pytest.mark.parametrize("launcher, command", [
    ("srun --mpi=pmi2 -N1 -n2", "sh -c '{} . shared'"),
    ("mpiexec.mpich -n 2", "{} . shared"),
    ("env PMIX_RANK=0 OMPI_COMM_WORLD_SIZE=2", "{} . shared")], ids=["pmi2", "hydra", "pmix"])
def test_a_transaction_for_each_rank_is_refused_only_if_it_uses_mpi(login, target, ranks, launcher, command):
    done = login.sh(f"{launcher} canny run -- {command.format(ranks)}", env=MPI, status=64)
    assert "srun --canny-txn=DIR PROGRAM" in done.stderr and names(target) == []
    login.sh(f"{launcher} canny run -- sh -c 'touch task.${{PMI_RANK:-0}}'")
    assert "task.0" in names(target)
