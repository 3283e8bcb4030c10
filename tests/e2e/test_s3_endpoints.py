"""Commands whose settings name another endpoint than the one that a transaction used."""
import contextlib
import gzip
import json

import pytest

from rig.s3_proxy import Proxy, Reply, unavailable
from support.transactions import start_paused

pytestmark = pytest.mark.parametrize("s3_kind", ["minio"])


@pytest.fixture
def other(s3):
    """The same server under another name."""
    with contextlib.closing(Proxy(s3.server.port)) as started:
        yield started


@pytest.fixture
def empty(other):
    """Another server, which has an empty bucket of the same name."""
    other.always(lambda _: Reply(200, body=b"<ListBucketResult/>"))
    return other


def run(user, s3, *flags):
    return user.job(s3.url, "echo text >f", "--json", *flags, cwd=user.cwd).json()


def names_both(done, one, another):
    return all(f"{each.env['AWS_ENDPOINT_URL']}" in done.stderr for each in (one, another))


def make_old(user):
    [record] = user.home.rglob("index/*.gz")
    receipt = json.loads(gzip.decompress(record.read_bytes()))
    record.write_bytes(gzip.compress(json.dumps(receipt | {"began": 1}).encode() + b"\n"))


def test_the_index_alone_sends_nothing_to_another_endpoint_and_forgets_nothing(alice, s3, empty):
    ended = run(alice, s3, "--checksums")["id"]
    receipt = run(alice, s3, "--hold")
    held = receipt["id"]
    assert receipt["endpoint"] == s3.env["AWS_ENDPOINT_URL"]
    make_old(alice)
    listed = alice.canny("status", "--json", env=empty.env)
    assert listed.json()["unseen"] == [s3.url] and names_both(listed, s3, empty)
    for command in ("commit", held), ("rollback", held), ("show", held), ("status", held), ("verify", ended):
        assert names_both(alice.canny(*command, env=empty.env, status=64), s3, empty), command
    assert s3.env["AWS_ENDPOINT_URL"] in alice.canny("show", ended, env=empty.env).stdout
    alice.sh("mkdir copy; echo text >copy/f")
    alice.canny("verify", ended, "--in=copy", env=empty.env)
    assert empty.requests == []
    alice.canny("status", f"s3://{s3.name}", env=empty.env)
    alice.canny("rollback", held)


def test_a_url_is_obeyed_at_another_endpoint(alice, s3, other):
    held = run(alice, s3, "--hold", "--checksums")["id"]
    listed = alice.canny("status", s3.url, "--json", env=other.env).json()
    assert listed["unseen"] == [] and listed["transactions"][0]["next"] == f"canny commit {held} -t {s3.url}"
    alice.canny("commit", held, "-t", s3.url, env=other.env)
    alice.canny("verify", held, "-t", s3.url, env=other.env)
    assert s3.contents() == {"f": b"text\n"}


def test_each_endpoint_lists_its_own_transactions_in_one_bucket(alice, s3, other):
    first = s3.url
    run(alice, s3, "--hold")
    s3.use_prefix("second")
    alice.env.update(other.env)
    second = run(alice, s3, "--hold")["id"]
    listed = alice.canny("status", "--json").json()
    assert [each["id"] for each in listed["transactions"]] == [second] and listed["unseen"] == [first]


def test_a_manifest_that_another_endpoint_lacks_is_not_taken_for_lost(alice, s3, proxy, empty, workdir):
    job = start_paused(alice, s3.url, "", "echo text >f", "--give-up-after=1s", cwd=workdir)
    proxy.always(unavailable)
    job.proceed().wait(74)
    proxy.clear()
    listed = alice.canny("status", s3.url, "--json", env=empty.env)
    assert listed.json()["transactions"] == [] and names_both(listed, proxy, empty) and empty.requests
    for command in "commit", "rollback":
        assert names_both(alice.canny(command, job.id, "-t", s3.url, env=empty.env, status=64), proxy, empty)
    alice.canny("commit", job.id)
    assert s3.contents() == {"f": b"text\n"}
