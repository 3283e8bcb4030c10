"""--canny-txn=s3://BUCKET/PREFIX, with the real plugin."""
import gzip

import pytest

from rig.s3 import SECRET_KEY
from support import names
from support.cluster import bound_on_node

pytestmark = pytest.mark.parametrize("s3_kind", ["minio"])
RANK = "bash -c 'echo $SLURM_PROCID >rank-$SLURM_PROCID'"


@pytest.mark.parametrize("capture", ["view", "local"])
def test_a_script_and_its_steps_share_one_empty_directory(s3, s3_login, target, capture):
    s3_login.sh("echo input >in")
    job = s3_login.sbatch(f"--canny-txn={s3.url}/%j", f"--canny-capture={capture}", "-N1", "-n2", script=f"""
        test -z "$(ls -A)"; srun {RANK}; cat rank-0 rank-1 "$OLDPWD/in" >all""")
    assert s3_login.ending(job) == "COMPLETED", s3_login.log(job)
    s3.use_prefix(f"out/{job}")
    assert s3.keys() == ["all", "rank-0", "rank-1"] and s3.read("all") == b"0\n1\ninput\n"
    assert names(target) == ["in"]


def test_the_tasks_of_an_srun_commit_together(s3, s3_login, target):
    s3_login.sh("mkdir data place; echo input >data/f")
    (target / "task").write_text('#!/bin/bash -eu\ncp "$OLDPWD/place/f" $SLURM_PROCID; exit $(($1 * SLURM_PROCID))\n')
    (target / "task").chmod(0o755)
    srun = "srun", f"--canny-txn={s3.url}", "--canny-stage-in=data:place", "-N1", "-n2", "./task"
    s3_login.run(*srun, 3, status=None).wait_for("rolled back")
    assert s3.keys() == []
    s3_login.run(*srun, 0)
    assert s3.contents() == {"0": b"input\n", "1": b"input\n"}


def test_the_plugin_mounts_and_cleans_up_where_fusermount_cannot(s3, s3_login, slurm, scratch):
    s3_login.sh("mkdir data place; touch data/f")
    flags = f"--canny-txn={s3.url} --canny-scratch={scratch} --canny-stage-in=data:place"
    with bound_on_node(slurm, "/usr/bin/false", "/usr/bin/fusermount3"):
        s3_login.sh(f"srun -wn1 -n2 {flags} {RANK}")
        assert s3.keys() == ["rank-0", "rank-1"] and names(scratch) == []
        job = s3_login.sbatch("-wn1", "--canny-on-conflict=mine", *flags.split(), script=f"srun {RANK}; mv rank-0 f")
        assert s3_login.ending(job) == "COMPLETED", s3_login.log(job)
    assert s3.read("f") == b"0\n" and names(scratch) == []


def test_a_failed_job_is_resubmitted(s3, s3_login, target):
    job = s3_login.sbatch(f"--canny-txn={s3.url}", "--canny-on-failure=hold",
                          f"--export=ALL,AWS_SECRET_ACCESS_KEY={SECRET_KEY}", script='touch f; test -e "$OLDPWD/ok"')
    assert s3_login.ending(job) == "FAILED" and s3.visible() == [] and s3.hidden() != []
    (target / "ok").touch()
    again = s3_login.canny("resubmit", job).stdout.split()[-1]
    assert s3_login.ending(again) == "COMPLETED" and s3.keys() == ["f"]
    assert_no_record_has_the_secret(s3_login.user)


@pytest.mark.parametrize("script", [f"key={SECRET_KEY}; touch f", "AWS_SESSION_TOKEN=for-another-tool touch f"],
                         ids=["in use", "assigned"])
def test_a_script_that_has_a_secret_is_not_kept(s3, s3_login, script):
    job = s3_login.sbatch(f"--canny-txn={s3.url}", script=script)
    assert s3_login.ending(job) == "COMPLETED" and s3.keys() == ["f"]
    assert "contain a secret key" in s3_login.log(job)
    assert_no_record_has_the_secret(s3_login.user)


def assert_no_record_has_the_secret(user):
    records = [gzip.decompress(path.read_bytes()) for path in user.home.rglob("*.gz")]
    assert records and SECRET_KEY.encode() not in b"".join(records) and b"for-another-tool" not in b"".join(records)


def test_what_cannot_work_is_refused_at_submission(s3, s3_login, target):
    txn = f"--canny-txn={s3.url}"
    refusals = {
        "on 2 nodes cannot": [(txn, "-N2"), (f"{txn}/%j", "-N2")],
        "no other target": [(txn, "--canny-target=%j"), ("--canny-txn", f"--canny-target={s3.url}")],
        "cannot go with a target in S3": [(txn, f"--canny-{flag}") for flag in (
            "capture=shared", "checkpoint-on=f", "direct=f", "continue", "keep-old=1d")],
        "a local path is needed": [(txn, f"--canny-scratch={s3.url}"), (txn, f"--canny-input={s3.url}/f")],
        "lacks a slash": [("--canny-txn=s3:/b/%j",)],
        "names no bucket": [("--canny-txn=s3://",)],
        "are not supported": [("--canny-txn=gs://b",)]}
    for message, cases in refusals.items():
        for flags in cases:
            for command in ("sbatch", *flags, "--wrap=true"), ("srun", *flags, "true"):
                refused = s3_login.run(*command, status=None)
                assert refused.status != 0 and message in refused.stderr, command
    assert "equals sign" in s3_login.run("srun", "--canny-txn", s3.url, "true", status=None).stderr
    assert s3_login.queue() == [] and names(target) == [] and s3.keys() == []


def test_each_node_refuses_a_step_that_turns_out_to_span_nodes(s3, s3_login, target):
    refused = s3_login.run("srun", f"--canny-txn={s3.url}", "-w", "n1,n2", "touch", target / "ran", status=None)
    assert refused.status != 0 and "on 2 nodes cannot" in refused.stderr and names(target) == []
