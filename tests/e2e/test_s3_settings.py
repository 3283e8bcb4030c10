"""canny finds its S3 settings where the AWS tools do, names what is wrong with them, and keeps the keys secret."""
import contextlib
import email.utils
import json
import select
import socket
import ssl
import time

import pytest

from rig import s3_proxy
from rig.relay import Listener, connect
from rig.s3 import ACCESS_KEY, SECRET_KEY
from support import MIB, require

ON_ONE_SERVER = pytest.mark.parametrize("s3_kind", ["minio"])
NO_KEYS = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}


def run_job(user, url, script, *flags, **options):
    return user.job(url, script, *flags, cwd=user.home, **options)


def refusal(user, url, status=74, **variables):
    """Returns the message of a `canny run` that must not start its job."""
    refused = run_job(user, url, "echo started", env=variables, status=status)
    assert refused.stdout == ""
    return refused.stderr


def write_aws_file(user, name, text):
    (user.home / ".aws").mkdir(exist_ok=True)
    (user.home / ".aws" / name).write_bytes(text.encode())


def keys_as_json(secret=SECRET_KEY):
    return json.dumps({"Version": 1, "AccessKeyId": ACCESS_KEY, "SecretAccessKey": secret})


def test_wrong_keys_and_a_missing_bucket_are_named_before_the_job_starts(alice, s3):
    assert "does not know the access key id" in refusal(alice, s3.url, AWS_ACCESS_KEY_ID="UNKNOWN")
    assert "the secret access key is wrong" in refusal(alice, s3.url, AWS_SECRET_ACCESS_KEY="mistaken")
    assert "found no credentials" in refusal(alice, s3.url, status=64, **NO_KEYS)
    assert "the bucket does not exist" in refusal(alice, "s3://missing/out")
    assert "missing" not in [bucket["Name"] for bucket in s3.client.list_buckets()["Buckets"]]


@ON_ONE_SERVER  # SeaweedFS accepts any region
def test_a_wrong_region_is_answered_with_the_right_one(alice, s3):
    assert "set AWS_REGION=us-east-1" in refusal(alice, s3.url, AWS_REGION="eu-west-3")


@ON_ONE_SERVER
def test_a_skewed_clock_is_named(alice, s3, proxy):
    def refuse_as_if_later(_):
        reply = s3_proxy.error(403, "RequestTimeTooSkewed")
        reply.headers["date"] = email.utils.formatdate(time.time() + 3600 + 25, usegmt=True)
        return reply
    proxy.always(refuse_as_if_later)
    assert "this machine's clock is 60 minutes behind the server's" in refusal(alice, s3.url)


@ON_ONE_SERVER
def test_a_closed_port_is_taken_for_a_mistake_and_not_for_an_outage(alice, s3):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        message = refusal(alice, s3.url, AWS_ENDPOINT_URL=f"http://127.0.0.1:{closed.getsockname()[1]}")
    assert "Connection refused" in message and "check the endpoint, which comes from AWS_ENDPOINT_URL" in message


@ON_ONE_SERVER
def test_a_redirect_is_not_followed(alice, s3, proxy):
    proxy.always(lambda _: s3_proxy.Reply(307, {"location": f"{proxy.env['AWS_ENDPOINT_URL']}/other/place"}))
    assert "redirects to another address" in refusal(alice, s3.url)
    assert "place" not in [request.key for request in proxy.requests]


@ON_ONE_SERVER
def test_a_profile_supplies_all_settings(alice, s3):
    write_aws_file(alice, "config", "\ufeff# saved on Windows\r\n[profile site]\r\nservices = local\r\n"
                   f"[services local]\r\ns3 =\r\n  endpoint_url = {s3.env['AWS_ENDPOINT_URL']}/ \r\n")
    write_aws_file(alice, "credentials", f"[site]\naws_access_key_id={ACCESS_KEY}\naws_secret_access_key={SECRET_KEY}")
    variables = {**NO_KEYS, "AWS_PROFILE": "site", "AWS_ENDPOINT_URL": None, "AWS_REGION": None}
    run_job(alice, s3.url, 'echo text >"$CANNY_OUT/f"', env=variables)
    assert s3.contents() == {"f": b"text\n"}


@ON_ONE_SERVER
def test_a_credential_process_runs_again_only_after_a_refusal(alice, s3):
    (alice.home / "first").write_text(keys_as_json("outdated"))
    (alice.home / "later").write_text(keys_as_json())
    write_aws_file(alice, "config", "[default]\ncredential_process = sh -c "
                   "'cd; if test -e runs; then cat later; else cat first; fi; echo >>runs'\n")
    run_job(alice, s3.url, 'echo text >"$CANNY_OUT/f"', env=NO_KEYS)
    assert s3.contents() == {"f": b"text\n"}
    runs = alice.home / "runs"
    assert runs.read_text() == "\n\n" and runs.stat().st_mode & 0o777 == 0o600


@ON_ONE_SERVER
def test_a_credentials_file_that_changes_during_the_job_is_read_again(alice, s3, proxy):
    """The server knows no session token, so the proxy does without it for as long as it is to be valid."""
    keys = f"[default]\naws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}\n"
    write_aws_file(alice, "credentials", keys + "aws_session_token = old")
    write_aws_file(alice, "renewed", keys)
    alice.sh('cp "$1/credentials" "$1/renewed" "$HOME"', alice.home / ".aws")
    expired = proxy.always(lambda _: s3_proxy.error(400, "ExpiredToken"),
                           lambda request: "x-amz-security-token" in request.headers
                           and not (alice.home / "renewed").exists())
    proxy.always(s3_proxy.ignore_conditions(["x-amz-security-token"]))
    run_job(alice, s3.url, 'mv ~/renewed ~/credentials; echo text >"$CANNY_OUT/f"',
            env={**NO_KEYS, "AWS_SHARED_CREDENTIALS_FILE": "~/credentials"})
    assert expired.hits and s3.contents() == {"f": b"text\n"}


@pytest.fixture
def tls_port(s3, root, workdir):
    """A port that leads to the server through TLS. Its certificate, `workdir`/server.pem, is only for 127.0.0.1."""
    require("openssl")
    for name in "server", "other":
        root.sh(f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} "
                f"-addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(workdir / "server.pem", workdir / "server.key")

    def serve(connection):
        with context.wrap_socket(connection, server_side=True) as client, connect(s3.server.port) as server:
            while True:
                [source, *_], _, _ = select.select([client, server], [], [])
                if not (data := source.recv(MIB)):
                    return
                (server if source is client else client).sendall(data)
    with contextlib.closing(Listener(serve)) as listener:
        yield listener.port


@ON_ONE_SERVER
def test_tls_is_verified(alice, s3, tls_port, workdir):
    alice.env["AWS_ENDPOINT_URL"] = f"https://127.0.0.1:{tls_port}"
    trusting = {"AWS_CA_BUNDLE": workdir / "server.pem"}
    for variables in ({}, {"AWS_CA_BUNDLE": workdir / "other.pem"}, {"AWS_CA_BUNDLE": "/etc/passwd"},
                      {**trusting, "AWS_ENDPOINT_URL": f"https://localhost:{tls_port}"}):
        message = refusal(alice, s3.url, **variables)
        assert "is not trusted" in message and "AWS_CA_BUNDLE" in message
    run_job(alice, s3.url, 'seq 100000 >"$CANNY_OUT/f"', env=trusting)
    assert s3.read("f").endswith(b"\n99999\n100000\n")


@ON_ONE_SERVER
def test_no_secret_reaches_an_object_a_receipt_a_log_or_a_command_line(alice, s3, proxy):
    token = "session-token-0123456789"
    alice.env["AWS_SESSION_TOKEN"] = token

    def repeat_the_keys(request):
        message = f"{request.headers['x-amz-security-token']} {SECRET_KEY}"
        return s3_proxy.Reply(500, body=f"<Error><Code>Echo</Code><Message>{message}</Message></Error>".encode())
    proxy.on(repeat_the_keys)
    proxy.always(s3_proxy.ignore_conditions(["x-amz-security-token"]))

    held = run_job(alice, s3.url, 'ps -ww -u "$USER" -o args | tee "$CANNY_OUT/f"', "-vv", "--hold")
    assert "Echo: *** ***" in held.stderr and "canny run" in held.stdout
    [id] = {key.split("/")[0].removeprefix(".canny-") for key in s3.hidden()}
    texts = [s3.read(key) + repr(s3.metadata(key)).encode() for key in s3.keys()]
    for done in held, *(alice.canny(*words, "-vv") for words in [("show", id, "--json"), ("commit", id)]):
        texts.append((done.stdout + done.stderr).encode())
    doctor = alice.canny("doctor", s3.url, "-vv", status=None)
    assert "credentials from AWS_ACCESS_KEY_ID" in " ".join(doctor.stdout.split())
    receipts = [file.read_bytes() for file in alice.home.rglob("*") if file.is_file()]
    assert receipts
    for text in *texts, *receipts, (doctor.stdout + doctor.stderr).encode(), repr(s3.metadata("f")).encode():
        assert SECRET_KEY.encode() not in text and token.encode() not in text
