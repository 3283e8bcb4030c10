"""What sbatch makes of a target on an #SBATCH line, what it refuses, and what canny remembers of a submission."""
import pytest

from support import names, wait_until
from support.transactions import listed


@pytest.fixture
def submit(login, workdir):
    """Submits a script file with these #SBATCH words."""
    def run(directives, *flags, script='touch "$CANNY_OUT/result"', **options):
        (workdir / "job.sh").write_text(f"#!/bin/sh -e\n#SBATCH {directives}\n{script}\n")
        return login.run("sbatch", "--parsable", "-o", login.logs / "%j.log", *flags, workdir / "job.sh", **options)
    return run


def test_a_target_understands_tilde_variables_and_patterns(login, submit, alice, target):
    odd = alice.mkdir(target / "5%a$x")
    jobs = [submit(*words, env={"BASE": odd}).stdout.strip() for words in (
        ["--canny-txn=~/out --canny-scratch=~/local-%j"],
        ["--canny-txn=$BASE/%x-%u-%j-${SLURM_JOB_ID} -J name --export=NONE"],
        ["--canny-txn=$RUN/%A_%3a-100%% --array=7", "--export=ALL,RUN=run"],
        ["--canny-txn=first", f"--canny-txn={odd}/typed"])]
    wait_until(lambda: not login.queue(), 60)
    assert names(alice.home / "out") == ["result"] and (alice.home / f"local-{jobs[0]}").is_dir()
    assert [name.removesuffix("/result") for name in names(target) if name.endswith("/result")] == [
        f"5%a$x/name-alice-{jobs[1]}-{jobs[1]}", "5%a$x/typed", f"run/{jobs[2]}_007-100%"]


def test_the_steps_on_other_nodes_find_a_target_with_a_percent_sign(login, submit, target):
    job = submit("--canny-txn=%%j-%j -N2", script='srun sh -c \'touch "$CANNY_OUT/$SLURM_NODEID"\'').stdout.strip()
    assert login.ending(job) == "COMPLETED" and names(target / f"%j-{job}") == ["0", "1"]


def test_sbatch_refuses_a_job_that_would_not_start(login, submit, alice, bob, target, workdir, site_file):
    alice.sh("touch file", cwd=target)
    closed = bob.mkdir(workdir / "closed")
    site_file.write_text(f'[limits]\nallowed-targets = ["{workdir}"]\n')
    for directives, cause in {
        "--canny-txn=$UNSET/out": "$UNSET in '$UNSET/out' is not set",
        "--canny-txn=out-%N": "the patterns are",
        "--canny-txn=$SLURM_ARRAY_TASK_ID": "no --array",
        "--canny-txn --canny-scratch=/tmp/%N": "the patterns are",
        "--canny-txn=file/out": "Not a directory",
        f"--canny-txn={closed}/%j": "Permission denied",
        f"--canny-txn=out --chdir={closed}": "Permission denied",
        f"--canny-txn -D {alice.home}": "too broad",
        "--canny-txn=/var/tmp/out": "does not allow",
        "--canny-txn --canny-node-timeout=5M": "months or minutes",
        "--canny-txn --canny-scratch-limit=20": "less than 1 MiB",
        "--canny-txn --canny-temp=../x": "cannot match",
        "--canny-txn --canny-hold --canny-checkpoint-on=*.cpt": "--hold",
        "--canny-txn=new --nodes 2 --canny-capture=view": "cannot span",
        "--canny-txn\n#SBATCH hetjob\n#SBATCH -n1": "heterogeneous",
    }.items():
        done = submit(directives, status=None)
        assert done.status != 0 and cause in done.stderr, done
    assert login.queue() == [] and names(target) == ["file"]


def test_sbatch_accepts_what_may_change_before_the_job_starts(login, submit, alice, target):
    alice.sh("touch file", cwd=target)
    for directives in ("-N2", "--canny-capture=local"):
        submit(f"--canny-txn {directives}", "--test-only")
    assert "on this host" in submit("--canny-txn=/only-on-compute-nodes/out", "--test-only").stderr
    login.sbatch("--canny-txn", "--test-only", script=f"#SBATCH --chdir={target}\ntrue", cwd=alice.home)


def test_srun_refuses_words_that_would_run_by_mistake(login, alice, target):
    alice.sh("printf '#!/bin/sh\\ntouch ran\\n' | tee a.sh >b.sh; chmod +x *.sh; mkdir out", cwd=target)
    assert "one glob" in login.sh("srun --canny-txn --canny-temp ./*.sh -- true", status=64).stderr
    assert "equals sign" in login.sh("srun --canny-txn out true", status=64).stderr
    assert names(target) == ["a.sh", "b.sh", "out"]


def test_an_overridden_target_draws_a_notice(submit):
    assert "--canny-txn=b overrides --canny-txn=a" in submit("--canny-txn=a", "--canny-txn=b", "--test-only").stderr
    assert "overrides" not in submit("--canny-txn=a", "--canny-txn=./a/", "--test-only").stderr


@pytest.mark.parametrize("redirect", [">result", "--output=result"])
def test_a_rollback_names_the_file_that_srun_writes(login, target, redirect):
    done = login.sh(f"srun --canny-txn {redirect} sh -c 'seq 3; exit 1' 2>&1 | cat >../said; true", status=None)
    said = (target.parent / "said").read_text() + done.stderr + (target / "result").read_text()
    assert "stays: result: the job's stdout" in said and "unchanged" not in said


@pytest.mark.parametrize("directive, start", [("--canny-txn=$OUT --canny-on-failure=hold", ""),
                                              ("", "exec canny run -t $OUT --on-failure=hold --")],
                         ids=["plugin", "no-plugin"])
def test_show_and_resubmit_know_the_script(login, submit, target, workdir, directive, start):
    script, variables = workdir / "job.sh", {"OUT": "out"}
    job = submit(f"{directive} -J demo", script=f"{start} sh -c 'touch out/old; false'", env=variables).stdout.strip()
    assert login.ending(job) == "FAILED"
    shown = login.canny("show", job).stdout
    assert f"job name   demo\nscript     {script}\nlog        {login.logs}/{job}.log\n" in shown

    mended = script.read_text().replace("old; false", "new")
    for mistake in ("--mme=4G", "--partition=none"):
        script.write_text(mended.replace("-J demo", mistake))
        assert "output is kept" in login.canny("resubmit", job, "--new-script", env=variables, status=64).stderr
    script.write_text(mended)
    if directive:
        assert "$OUT" in login.canny("resubmit", job, status=64).stderr and len(listed(login.user)) == 1
    again = login.canny("resubmit", job, env=variables)
    assert "has changed" in again.stderr and "--new-script" in again.stderr
    job = again.stdout.split()[-1]
    assert login.ending(job) == "FAILED"
    job = login.canny("resubmit", job, "--new-script", env=variables).stdout.split()[-1]
    assert login.ending(job) == "COMPLETED" and names(target / "out") == ["new"]
