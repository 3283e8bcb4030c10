"""The hidden objects of a transaction: what canny frees and prepares early, and what it does if some are lost."""
import pytest

from rig import s3_proxy
from support import wait_until
from support.buckets import MULTIPART_SIZE, ON_ONE_SERVER, assert_nothing_hidden, wait_for_bytes_in
from support.transactions import hold, listed, start_paused

pytestmark = ON_ONE_SERVER

LARGE = f"head -c {MULTIPART_SIZE} <(yes) >large"
LARGE_BYTES = b"y\n" * (MULTIPART_SIZE // 2)


def copies_of(proxy):
    return [request for request in proxy.requests if "x-amz-copy-source" in request.headers]


@pytest.mark.parametrize("then, key, content, mode", [
    (":", "large", LARGE_BYTES, "100644"),
    ("mv large moved", "moved", LARGE_BYTES, "100644"),
    ("chmod 600 large", "large", LARGE_BYTES, "100600"),
    ("touch -r large time; printf n | dd of=large conv=notrunc status=none; touch -r time large; rm time",
     "large", b"n" + LARGE_BYTES[1:], "100644"),
], ids=["unchanged", "renamed", "new mode", "new bytes with the old time"])
def test_an_upload_that_began_early_is_used_only_if_the_file_is_unchanged(alice, s3, proxy, then, key, content, mode):
    job = start_paused(alice, s3.url, f"umask 022; {LARGE}", then)
    wait_until(lambda: any(request.status == 200 for request in copies_of(proxy)), what="the early copy")
    assert s3.visible() == []
    job.proceed().wait()
    assert s3.visible() == [key] and s3.read(key) == content and s3.metadata(key)["mode"] == mode
    uploads = {str(request.query["uploadId"]) for request in proxy.requests if "uploadId" in request.query}
    assert len(uploads) == (1 if then == ":" else 2)
    assert_nothing_hidden(s3)


def test_a_file_that_the_job_deletes_leaves_the_bucket_while_the_job_runs(alice, s3):
    job = start_paused(alice, s3.url, LARGE, "rm large; echo text >small; echo removed; read -r _")
    wait_for_bytes_in(s3, MULTIPART_SIZE)
    job.proceed().wait_for("removed")
    wait_until(lambda: sum(s3.sizes().values()) < MULTIPART_SIZE // 2, what="the data to be deleted")
    job.proceed().wait()
    assert s3.contents() == {"small": b"text\n"}
    assert_nothing_hidden(s3)


def test_a_long_log_is_rewritten(alice, s3):
    """With one worker, each file has a segment of its own."""
    held = hold(alice, s3.url, "for n in {1..280}; do echo $n >$n; done", "--workers=1")
    segments = [key for key in s3.hidden() if "/log-" in key]
    assert len(segments) < 140 and segments[0].endswith("-full")
    alice.canny("commit", held)
    assert s3.contents() == {str(n): b"%d\n" % n for n in range(1, 281)}


@pytest.mark.parametrize("lost", ["/manifest", "-000000000001"], ids=["the manifest", "a segment"])
def test_a_transaction_that_has_lost_an_object_keeps_its_data_and_hides_no_other(alice, s3, lost):
    damaged, intact = hold(alice, s3.url, "echo one >one"), hold(alice, s3.url, "echo two >two")
    [key] = [key for key in s3.hidden() if damaged in key and key.endswith(lost)]
    s3.delete(key)
    left = [key for key in s3.hidden() if damaged in key]
    assert {row["id"] for row in listed(alice, s3.url)} == {damaged, intact}
    alice.canny("recover", s3.url, status=65)
    alice.canny("commit", intact)
    assert s3.visible() == ["two"] and s3.hidden() == left


def test_what_remains_without_a_manifest_can_be_discarded_by_force(alice, s3):
    held = hold(alice, s3.url, "echo text >file")
    s3.delete(f".canny-{held}/manifest")
    assert f"canny rollback --force {held}" in alice.canny("recover", s3.url, status=65).stderr
    alice.canny("rollback", "--force", held, "-t", s3.url)
    assert s3.keys() == []


def test_a_held_job_whose_hidden_objects_had_all_vanished_publishes_nothing(alice, s3):
    job = start_paused(alice, s3.url, "echo early >early", "echo late >late", "--hold")
    wait_until(lambda: any("/data-" in key for key in s3.hidden()))
    wait_until(lambda: "early" in alice.canny("diff", job.id).stdout)
    for key in s3.hidden():
        s3.delete(key)
    job.proceed().wait(None)
    assert alice.canny("commit", job.id, status=None).status != 0 and s3.visible() == []


def test_an_earlier_theirs_does_not_discard_an_output_that_is_refused_later(alice, s3, proxy):
    held = hold(alice, s3.url, "echo text >refused; echo text >last")
    proxy.always(lambda _: s3_proxy.error(400, "KeyTooLongError"), lambda request: request.key.endswith("out/refused"))
    alice.canny("commit", held, "--on-conflict=theirs", status=75)
    alice.canny("recover", s3.url, status=75)
    proxy.clear()
    alice.canny("recover", s3.url)
    assert s3.contents() == {"last": b"text\n", "refused": b"text\n"}


def test_an_output_is_left_out_only_after_a_conflict_has_named_it(alice, s3):
    held = hold(alice, s3.url, "mkfifo pipe; echo text >file")
    assert "canny export" in alice.canny("commit", held, "--on-conflict=theirs", status=75).stderr
    assert s3.visible() == []
    assert "not published: pipe" in alice.canny("commit", held, "--on-conflict=theirs").stderr
    assert s3.contents() == {"file": b"text\n"}


def test_two_long_names_get_two_conflict_copies(alice, s3):
    stem = "n" * 250
    for end in "ab":
        s3.write(stem + end, b"theirs")
    alice.job(s3.url, f"printf a >{stem}a; printf b >{stem}b", "--on-conflict=both")
    assert sorted(s3.contents().values()) == [b"a", b"b", b"theirs", b"theirs"]


@pytest.mark.parametrize("below", ["/file", "/file/deeper"])
def test_a_prefix_at_or_below_an_object_is_refused(alice, s3, workdir, below):
    s3.write("file", b"text")
    done = alice.job(s3.url + below, f"touch {workdir}/started", status=64)
    assert "has the object" in done.stderr and not (workdir / "started").exists()
    assert s3.keys() == ["file"]


def test_a_server_that_matches_only_an_etag_without_quotes_works(alice, s3, proxy):
    """Some releases of Ceph do that."""
    proxy.always(lambda _: s3_proxy.error(412, "PreconditionFailed"),
                 lambda request: request.headers.get("if-match", "").startswith('"'))
    alice.canny("commit", hold(alice, s3.url, "echo text >file"))
    assert s3.contents() == {"file": b"text\n"}


def test_a_server_that_matches_no_etag_is_refused_before_the_job_starts(alice, s3, proxy, workdir):
    proxy.always(lambda _: s3_proxy.error(412, "PreconditionFailed"), lambda request: "if-match" in request.headers)
    assert "even if it holds" in alice.job(s3.url, f"touch {workdir}/started", status=74).stderr
    assert not (workdir / "started").exists() and s3.keys() == []
