"""The S3 servers and the proxy do what the other tests rely on."""
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rig import s3_proxy
from rig.s3 import SlowLink, connect_client
from support import MIB
from support.buckets import ON_ONE_SERVER


def test_a_server_refuses_a_wrong_key(alice, s3):
    s3.write("a/b", "text")
    assert alice.run("s5cmd", "cat", f"{s3.url}/a/b").stdout == "text"
    refused = alice.run("s5cmd", "cat", f"{s3.url}/a/b", env={"AWS_SECRET_ACCESS_KEY": "wrong"}, status=1)
    assert "403" in refused.stderr


def test_an_unfinished_upload_is_listed(s3):
    s3.client.create_multipart_upload(Bucket=s3.name, Key=f"{s3.prefix}.canny-0/a/b")
    assert s3.uploads() == [".canny-0/a/b"] and s3.keys() == []


@ON_ONE_SERVER
def test_a_slurm_job_reaches_the_server(s3, s3_login):
    s3_login.srun(script=f"echo text | s5cmd pipe {s3.url}/f")
    assert s3.contents() == {"f": b"text\n"}


@pytest.mark.parametrize("fault, takes_effect", [("unavailable", False), ("reset", False), ("corrupt", False),
                                                 ("lose_reply", True)])
def test_the_proxy_makes_the_chosen_request_fail(s3, proxy, fault, takes_effect):
    client = connect_client(proxy.port)
    proxy.on(getattr(s3_proxy, fault), lambda request: request.is_upload, skip=1)
    client.put_object(Bucket=s3.name, Key="out/first", Body=b"text")
    with pytest.raises(Exception, match="SlowDown|closed|Digest|Mismatch"):
        client.put_object(Bucket=s3.name, Key="out/second", Body=b"text")
    assert client.get_object(Bucket=s3.name, Key="out/first")["Body"].read() == b"text"
    assert s3.keys() == ["first", "second"][:1 + takes_effect]
    assert [request.method for request in proxy.requests] == ["PUT", "PUT", "GET"]


def test_the_proxy_can_make_a_server_ignore_conditions(s3, proxy):
    s3.write("a b", "text")
    client, arguments = connect_client(proxy.port), {"Bucket": s3.name, "Key": "out/a b", "IfMatch": '"other"'}
    with pytest.raises(client.exceptions.ClientError, match="PreconditionFailed"):
        client.get_object(**arguments)
    proxy.always(s3_proxy.ignore_conditions())
    assert client.get_object(**arguments)["Body"].read() == b"text"


@ON_ONE_SERVER
def test_the_slow_link_delays_a_new_connection_and_shares_its_bandwidth(s3):
    """Load can only make it slower, so these are lower bounds."""
    with SlowLink(s3.server.port, round_trip_ms=100, mbps=10) as link, ThreadPoolExecutor() as pool:
        client = connect_client(link.port)
        start = time.monotonic()
        client.head_bucket(Bucket=s3.name)
        assert time.monotonic() - start >= 0.2
        start = time.monotonic()
        list(pool.map(lambda key: client.put_object(Bucket=s3.name, Key=f"out/{key}", Body=key.encode() * MIB), "abcd"))
        assert time.monotonic() - start >= 4 * MIB / 10e6
    assert s3.contents() == {key: key.encode() * MIB for key in "abcd"}
