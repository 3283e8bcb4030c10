"""How canny sends single requests to an S3 server, and what it accepts as an answer."""
import contextlib
import select

import pytest

from rig import s3_proxy
from rig.relay import Listener, connect
from rig.s3 import environment
from support import MIB

pytestmark = pytest.mark.parametrize("s3_kind", ["minio"])
NUMBERS = "".join(f"{number}\n" for number in range(1, 10001))


@pytest.fixture
def held(alice, s3, proxy):
    """The id of a held transaction whose file `f` contains NUMBERS."""
    return alice.job(s3.url, 'seq 10000 >"$CANNY_OUT/f"', "--hold", "--json", cwd=alice.home).json()["id"]


def reads_data(request):
    return request.method == "GET" and "/data-" in request.key


def test_a_read_that_hangs_gets_its_bytes_from_a_hedge(alice, held, proxy):
    hung = proxy.on(proxy.pause(then=s3_proxy.reset), reads_data)
    done = alice.canny("cat", "-v", held, "f")
    assert hung.hits and "is slow; sending it again" in done.stderr
    assert done.stdout == NUMBERS


def test_a_404_that_does_not_come_from_s3_is_not_a_missing_object(alice, held, proxy):
    lost = proxy.on(lambda _: s3_proxy.Reply(404, body=b"<html>no such service</html>"), reads_data)
    assert alice.canny("cat", held, "f").stdout == NUMBERS and lost.hits


def test_a_body_that_is_cut_short_is_read_again(alice, s3, held):
    cuts = []

    def serve(client):
        with connect(s3.server.port) as server:
            while True:
                [source, *_], _, _ = select.select([client, server], [], [])
                if not (data := source.recv(MIB)):
                    return
                if source is server and not cuts and (end := data.find(b"\n50")) >= 0:
                    cuts.append(end)
                    return client.sendall(data[:end])
                (server if source is client else client).sendall(data)
    with contextlib.closing(Listener(serve)) as relay:
        assert alice.canny("cat", held, "f", "-t", s3.url, env=environment(relay.port)).stdout == NUMBERS and cuts


def test_an_unknown_refusal_never_leaves_output_out(alice, s3, held, proxy):
    proxy.always(lambda _: s3_proxy.error(400, "KMS.DisabledException"), lambda request: request.publishes)
    assert "KMS.Disabled" in alice.canny("commit", held, "--on-conflict=theirs", status=74).stderr
    proxy.clear()
    alice.canny("commit", held)
    assert s3.contents() == {"f": NUMBERS.encode()}


def test_an_upload_whose_parts_are_refused_is_made_again(alice, s3, proxy):
    def completes(request):
        return request.publishes and request.method == "POST"
    proxy.on(lambda _: s3_proxy.error(400, "InvalidPart"), completes)
    alice.job(s3.url, "head -c 40M /dev/urandom >f", cwd=alice.home)
    refused, accepted = [request.query["uploadId"] for request in proxy.requests if completes(request)]
    assert refused != accepted and len(s3.read("f")) == 40 * MIB and s3.uploads() == []


def test_a_listing_that_repeats_its_pages_fails(alice, s3, proxy):
    def page(request):
        token = "b" if request.query.get("continuation-token") == "a" else "a"
        return s3_proxy.Reply(200, body=f"""<ListBucketResult><IsTruncated>true</IsTruncated>
            <NextContinuationToken>{token}</NextContinuationToken></ListBucketResult>""".encode())
    proxy.always(page)
    assert "repeats a page" in alice.canny("status", s3.url, status=74).stderr


def test_libcurl_is_loaded_only_for_a_target_in_s3(alice, s3, target):
    def loads_libcurl(place):
        return "libcurl" in alice.canny("status", place, env={"LD_DEBUG": "files"}).stderr
    assert loads_libcurl(s3.url) and not loads_libcurl(target)
