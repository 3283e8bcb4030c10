"""The S3 servers and the proxy do what the other tests rely on."""
import pytest

ON_ONE_SERVER = pytest.mark.parametrize("s3_kind", ["minio"])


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
