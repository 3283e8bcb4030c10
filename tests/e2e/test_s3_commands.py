"""The commands, with s3://BUCKET/PREFIX as their target. The other test_s3 files test the protocol."""
import gzip
import os
import socket

import pytest

from rig.s3 import SECRET_KEY
from rig.s3_proxy import after, unavailable
from support import names
from support.archives import member, tar_of
from support.transactions import erase, start_paused

# No test here depends on the kind of server.
pytestmark = pytest.mark.parametrize("s3_kind", ["minio"])


@pytest.fixture(autouse=True)
def no_directory_for_a_url(s3, workdir):
    yield
    assert not [path for path in workdir.rglob("*:") if path.parent.name != "local"]


@pytest.fixture
def elsewhere(workdir):
    """The variables of a machine that has no records."""
    return {"XDG_STATE_HOME": workdir / "other-state"}


def run(user, s3, script, *flags, **options):
    __tracebackhide__ = True
    return user.job(s3.url, script, *flags, cwd=user.cwd, **options)


def hold(user, s3, script, *flags):
    return run(user, s3, script, "--hold", *flags).stdout.split()[-1]


def test_the_operands_of_cp_decide_the_keys(alice, s3):
    alice.sh("mkdir d empty; echo 1 >d/x; echo 2 >f; echo 3 >g")
    s3.use_prefix("")
    for *sources, prefix in [("f", "/a"), ("f", "/b/"), ("f", "g", "/c"), ("f", ""), ("d", "/e"), ("d", "//h//"),
                             ("d/.", "/i/"), ("-T", "d", "/j/"), ("d", ""), ("g", "/e/y"), ("empty", "/k")]:
        alice.canny("cp", *sources, s3.url + prefix)
    assert s3.keys() == ["a", "b/f", "c/f", "c/g", "d/x", "e/x", "e/y", "f", "h/d/x", "i/x", "j/x", "k/"]
    assert s3.read("e/y") == b"3\n"
    assert alice.canny("history", f"{s3.url}/e/y", "--json").json()["transactions"][0]["targets"] == [f"{s3.url}/e"]


def test_extract_can_be_tried_and_held(alice, s3, workdir, elsewhere):
    (workdir / "a.tar").write_bytes(tar_of(member("d/f", b"text")))
    command = "extract", "a.tar", "-C", f"{s3.url}/"
    assert f"add     {s3.url}/d/f\n" in alice.canny(*command, "--dry-run").stdout and s3.keys() == []
    refused = alice.canny(*command, "--dry-run", env={"AWS_SECRET_ACCESS_KEY": "wrong"}, status=None)
    assert refused.status != 0 and "key is wrong" in refused.stderr
    held = alice.canny(*command, "--hold").stdout.strip()
    assert s3.visible() == []
    alice.canny("commit", held, "-t", s3.url, env=elsewhere)
    assert s3.keys() == ["d/f"] and s3.read("d/f") == b"text"


def test_a_move_removes_its_sources_only_after_a_commit(alice, s3, workdir):
    alice.sh("mkdir d; echo new >d/f; echo new >d/g")
    os.setxattr(workdir / "d/g", "user.colour", b"red")
    s3.write("f", "old")
    refused = alice.canny("cp", "--move", "d", s3.url, "--json", status=75)
    assert names(workdir / "d") == ["f", "g"] and "extended attributes, so those of g" in refused.stderr
    alice.canny("rollback", refused.json()["id"])
    alice.canny("cp", "--move", "d", s3.url, "--on-conflict=mine", env={"CANNY_KEEP_OLD": "1d"})
    assert not (workdir / "d").exists() and s3.contents() == {"f": b"new\n", "g": b"new\n"}


@pytest.mark.parametrize("capture", ["view", "local"])
def test_a_job_starts_in_an_empty_directory(anyone, s3, workdir, capture, assert_clean):
    s3.admit(anyone).sh("echo input >in")
    s3.write("old", "old")
    (workdir / "simulate").write_text("""#!/bin/bash -eu
        test "$PWD" = "$CANNY_OUT"; test -z "$(ls -A)"
        mkdir d; cp "$OLDPWD/in" d/tmp; mv d/tmp d/f; cat d/f >g; touch x.tmp""")
    (workdir / "simulate").chmod(0o755)
    anyone.canny("run", "-t", s3.url, f"--capture={capture}", "--temp=*.tmp", "--", "./simulate")
    assert s3.contents() == {"old": b"old", "d/f": b"input\n", "g": b"input\n"} and s3.hidden() == []
    assert_clean()


def test_a_retry_starts_afresh_and_a_failure_leaves_evidence(alice, s3):
    failed = run(alice, s3, "ls; echo ran | tee log >&2; exit 3", "--retries=1", "--json", status=3)
    assert failed.stderr.count("ran\n") == 2 and "log\n" not in failed.stdout and s3.keys() == []
    last = alice.canny("history", "--json").json()["transactions"][0]["id"]
    assert alice.canny("cat", last, "log", f"{s3.url}/log").stdout == "ran\nran\n"


def test_output_that_cannot_ship_is_rescued(alice, s3, proxy, workdir, scratch):
    job = start_paused(alice, s3.url, "", "echo text >f", "--rescue=rescue", "--give-up-after=1s", cwd=workdir)
    proxy.always(unavailable)
    assert f"{workdir}/rescue" in job.proceed().wait(74).stderr
    proxy.clear()
    erase(scratch)
    alice.canny("commit", job.id)
    assert s3.keys() == ["f"] and s3.read("f") == b"text\n" and names(workdir / "rescue") == []


def test_a_job_reads_a_staged_input(alice, s3):
    alice.sh("mkdir data place; echo input >data/f")
    run(alice, s3, 'cp "$OLDPWD/place/f" .', "--stage-in=data:place")
    assert s3.contents() == {"f": b"input\n"}


def test_another_machine_inspects_and_ends_held_output(alice, s3, workdir, elsewhere):
    def canny(*arguments, **options):
        return alice.canny(*arguments, "-t", f"{s3.url}/", env=elsewhere, **options)
    failed = run(alice, s3, "mkdir d; echo text >d/f; ln -s d/f link; exit 3", "--on-failure=hold", "--json", status=3)
    held = failed.json()["id"]
    [listed] = alice.canny("status", s3.url, "--json", env=elsewhere).json()["transactions"]
    assert (listed["state"], listed["target"]) == ("held", s3.url)
    assert listed["next"] == f"canny commit {held} -t {s3.url}"
    assert "d/f" in canny("show", held).stdout and "+text" in canny("diff", held, "d").stdout
    assert canny("cat", held, "link", "d/../d/f", f"{s3.url}/d/f").stdout == "text\n" * 3
    assert "outside the transaction's targets" in canny("cat", held, "../../../f", status=64).stderr
    canny("export", held, "copy")
    assert (workdir / "copy/link").read_text() == "text\n"
    assert "held; keep:" in alice.canny("recover", s3.url, env=elsewhere).stdout
    assert "would roll back" in canny("rollback", held, "--dry-run").stdout and s3.hidden() != []
    canny("rollback", held)
    assert s3.keys() == []


def test_a_conflict_in_the_middle_of_a_commit_names_the_ways_to_finish(alice, s3, proxy, elsewhere):
    proxy.on(after(lambda: s3.write("a", "theirs")), lambda request: request.publishes and request.key == "out/a")
    stopped = run(alice, s3, "echo mine >a; echo 2 >b; echo 3 >c", status=75)
    [listed] = alice.canny("status", s3.url, "--json", env=elsewhere).json()["transactions"]
    assert listed["state"] == "half_published" and listed["reason"]
    commit = f"canny commit {listed['id']}"
    assert f"{commit} --on-conflict=mine" in stopped.stderr and "rollback" not in stopped.stderr
    for *command, status in ("status", 0), ("show", listed["id"], 0), ("recover", "--dry-run", 75), ("recover", 75):
        said = alice.canny(*command, "-t", s3.url, env=elsewhere, status=status).stdout
        assert f"{commit} -t {s3.url} --on-conflict=theirs" in said and "rollback" not in said, command
    printed = alice.canny("cat", listed["id"], "a", "b", "c")
    assert (printed.stdout, printed.stderr) == ("mine\n2\n3\n", "")
    for flags in ["--dry-run"], []:
        assert commit in alice.canny("rollback", listed["id"], *flags, status=64).stderr
    alice.canny("commit", listed["id"], "--on-conflict=mine")
    assert s3.keys() == ["a", "b", "c"] and s3.read("a") == b"mine\n"


def test_status_lists_the_directories_if_a_bucket_cannot_be_read(alice, s3, target):
    ended = run(alice, s3, "touch f", "--json").json()["id"]
    in_bucket = hold(alice, s3, "touch g")
    in_directory = alice.job(target, "touch f", "--hold").stdout.strip()
    assert {each["id"] for each in alice.canny("status", "--json").json()["transactions"]} == {in_bucket, in_directory}
    no_keys = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        for env in no_keys, {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{unserved.getsockname()[1]}"}:
            done = alice.canny("status", "--json", env=env)
            assert [each["id"] for each in done.json()["transactions"]] == [in_directory]
            assert done.json()["unseen"] == [s3.url] and "are not listed" in done.stderr
    assert "committed" in alice.canny("show", ended, env=no_keys).stdout


def test_verify_needs_no_receipt(alice, s3, elsewhere):
    def problems(*flags, **options):
        found = alice.canny("verify", done, "--json", *flags, status=65, **options).json()
        assert found["files"] == 3
        return [(each["path"], each["result"]) for each in found["problems"]]
    done = run(alice, s3, "echo 1 >a; echo 2 >b; echo 3 >c", "--checksums", "--json").json()["id"]
    alice.sh("mkdir copy; echo 1 >copy/a; echo 2 >copy/b; echo wrong >copy/c")
    for env in {}, elsewhere:
        assert "verified 3 files" in alice.canny("verify", done[:6], "-t", s3.url, env=env).stderr
        assert problems("-t", s3.url, "--in=copy", env=env) == [("c", "changed")]
    s3.client.put_object(Bucket=s3.name, Key=f"{s3.prefix}a", Body=b"9\n", Metadata=s3.metadata("a"))
    s3.delete("b")
    assert problems() == [("a", "changed"), ("b", "missing")]
    assert problems("-t", s3.url, env=elsewhere) == [("a", "changed"), (".", "missing")]
    assert "no object in" in alice.canny("verify", "0" * 12, "-t", s3.url, status=64).stderr


def test_doctor_tries_a_transaction(alice, s3):
    def checks(url, status):
        return {each["check"]: each for each in alice.canny("doctor", url, "--json", status=status).json()["checks"]}
    found = checks(s3.url, 0)
    assert s3.env["AWS_ENDPOINT_URL"] in found["s3-settings"]["found"] and SECRET_KEY not in str(found)
    assert found["target-round-trip"]["status"] == "ok" and s3.keys() == []
    assert "missing-bucket" in checks("s3://missing-bucket", 74)["target"]["found"]


def test_the_site_can_allow_a_url(alice, s3, site_file, target):
    site_file.write_text(f'[limits]\nallowed-targets = ["{s3.url}/$USER/"]\n')
    alice.sh(f"touch f; mkdir -p local/s3:/{s3.name}/out; ln -s {target} local/s3:/{s3.name}/out/alice")
    alice.canny("cp", "f", f"{s3.url}/alice/run/")
    for refused in f"{s3.url}/alice2/", "s3://other/out/alice/", target:
        assert "does not allow" in alice.canny("cp", "../f", refused, cwd=alice.cwd / "local", status=64).stderr
    assert s3.keys() == ["alice/run/f"]


def test_what_cannot_work_is_refused(alice, s3, target):
    url, job = s3.url, ("--", "touch", target / "ran")
    alice.sh("touch f")
    held = hold(alice, s3, "touch f")
    keys = s3.keys()
    refusals = {
        "can have no other target": [("run", "-t", url, "-t", target, *job), ("run", "-t", target, "-t", url, *job)],
        "cannot go with a target in S3": [
            *(("run", "-t", url, flag, *job) for flag in (
                "--capture=shared", "--capture=per-node", "--checkpoint-on=f", "--direct=f", "--continue",
                "--keep-old=1d")),
            ("cp", "--keep-old=1d", "f", url), ("commit", held, "--keep-old=1d")],
        "puts an input in S3": [("run", "-t", url, f"--stage-in=f:{url}/f", *job)],
        "a local path is needed": [
            *(("run", "-t", url, f"--{flag}={url}/x", *job) for flag in ("input", "stage-in", "scratch", "rescue")),
            ("cp", url, "copy"), ("extract", url), ("rm", "-rf", url), ("sweep", url)],
        "lacks a slash": [("cp", "f", "s3:/b/"), ("extract", "f", "-C", "s3:/b"), ("run", "-t", "s3:", *job)],
        "names no bucket": [("cp", "f", "s3://"), ("run", "-t", "s3:///b", *job)],
        "are not supported": [("cp", "f", "gs://b/p"), ("run", "-t", "https://b", *job), ("status", "gs://b")],
        "cannot be undone": [("undo", held), ("undo", "0" * 12, "-t", url)],
        "cannot go to S3": [("export", held, f"{url}2")],
        "cannot search a bucket": [("status", "-r", url)]}
    for message, commands in refusals.items():
        for command in commands:
            assert message in alice.canny(*command, status=64).stderr, command
    assert names(target) == [] and s3.keys() == keys


def test_settings_that_cannot_work_are_ignored(alice, s3):
    env = {"CANNY_CAPTURE": "shared", "CANNY_CHECKPOINT_ON": "f", "CANNY_DIRECT": "g", "CANNY_CONTINUE": "1",
           "CANNY_KEEP_OLD": "1d"}
    failed = run(alice, s3, "echo 1 >f; echo 2 >g; canny checkpoint", env=env, status=64)
    assert "commits only at its end" in failed.stderr and "stays" not in failed.stderr and s3.keys() == []
    run(alice, s3, "echo 1 >f; echo 2 >g", env=env)
    assert s3.keys() == ["f", "g"]


def test_a_local_path_may_look_like_a_url(alice, s3, workdir):
    alice.sh("mkdir local; cd local; touch f; canny cp f ./s3:/b/")
    assert (workdir / "local/s3:/b/f").exists()


def test_no_record_has_the_secret_key(alice, s3):
    hold(alice, s3, f"key={SECRET_KEY}; AWS_SESSION_TOKEN=for-another-tool touch f")
    records = [gzip.decompress(path.read_bytes()) for path in alice.home.rglob("*.gz")]
    for stored in records, [s3.read(key) for key in s3.hidden()]:
        assert b"key=***" in b"".join(stored) and SECRET_KEY.encode() not in b"".join(stored)
        assert b"AWS_SESSION_TOKEN=*** touch" in b"".join(stored) and b"for-another-tool" not in b"".join(stored)
