"""Real S3 servers on the sandbox's loopback interface, and buckets in them."""
import contextlib
import itertools
import os
import socket
from pathlib import Path

from .machine import RIG, Service, build_directory, in_sandbox, new_directory, wait_until

CACHE = Path("/var/tmp/canny-rig/s3")
PROGRAMS = CACHE / "env/bin"
PORTS = {"minio": 9000, "seaweedfs": 8333}
TITLES = {"minio": "MinIO", "seaweedfs": "SeaweedFS"}
REGION, ACCESS_KEY, SECRET_KEY = "us-east-1", "RIGACCESSKEY", "rig/secret+key0123456789"


def is_prepared():
    return (CACHE / "stamp").exists()


def environment(port):
    """The variables that send canny, aws, s5cmd and rclone's remote `s3:` to this port, and nowhere else."""
    endpoint = f"http://127.0.0.1:{port}"
    return {"AWS_ENDPOINT_URL": endpoint, "AWS_REGION": REGION, "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY, "S3_ENDPOINT_URL": endpoint,
            "RCLONE_CONFIG": "/dev/null", "RCLONE_CONFIG_S3_TYPE": "s3", "RCLONE_CONFIG_S3_PROVIDER": "Minio",
            "RCLONE_CONFIG_S3_ENDPOINT": endpoint, "RCLONE_CONFIG_S3_REGION": REGION,
            "RCLONE_CONFIG_S3_NO_CHECK_BUCKET": "true",
            "RCLONE_CONFIG_S3_ACCESS_KEY_ID": ACCESS_KEY, "RCLONE_CONFIG_S3_SECRET_ACCESS_KEY": SECRET_KEY}


def client_directory():
    """A directory for $PATH that has only the clients. The servers' own directory has a Python too."""
    directory = Path(os.environ["RIG_SANDBOX"]) / "s3-clients"
    if not directory.exists():
        directory.mkdir()
        for name in "aws", "rclone", "s5cmd":
            (directory / name).symlink_to(PROGRAMS / name)
    return directory


class Server(Service):
    """MinIO or SeaweedFS, with authentication. A sandbox can have one of each. `client` is a boto3 client."""

    def __init__(self, kind):
        assert in_sandbox(), "the servers must not listen on a real network"
        self.kind, self.port = kind, PORTS[kind]
        self._numbers = itertools.count()
        top = new_directory(kind)
        super().__init__(top, ["unshare", "--mount", RIG / "s3-serve", kind, top, str(self.port)],
                         {**environment(self.port), "PATH": f"{os.environ['PATH']}:{PROGRAMS}"})
        self.client = connect_client(self.port)
        self._is_ready = False

    def new_bucket(self):
        """The first call waits for the server's start."""
        if not self._is_ready:
            self._is_ready = wait_until(self._stores_objects, 180, f"{self.kind} to start")
        return Bucket(self, f"bucket{next(self._numbers)}")

    def _stores_objects(self):
        assert self.process.poll() is None, (self.directory / "log").read_text()[-3000:]
        with contextlib.suppress(ConnectionError, self.client.exceptions.ClientError):
            socket.create_connection(("127.0.0.1", self.port)).close()
            with contextlib.closing(Bucket(self, f"probe{next(self._numbers)}")) as bucket:
                # SeaweedFS accepts one write, and lets the next one wait until 15 s after its start.
                for key in "first", "second":
                    bucket.write(key, "probe")
                return True


class Bucket:
    """A new bucket. `url` is a prefix in it, and the methods take and give keys relative to that prefix."""

    def __init__(self, server, name):
        self.server, self.kind, self.client, self.name = server, server.kind, server.client, name
        self.env = environment(server.port)
        self.use_prefix("out")
        self.client.create_bucket(Bucket=name)

    def use_prefix(self, prefix):
        """Moves `url` to another prefix, or with "" to the top of the bucket."""
        self.prefix = prefix and f"{prefix}/"
        self.url = f"s3://{self.name}/{prefix}".rstrip("/")
        self.remote = self.url.replace("//", "")

    def admit(self, user):
        """Gives a user of the tests the keys, the endpoint and the clients."""
        user.env.update(self.env, PATH=f"{client_directory()}:{user.env['PATH']}")
        return user

    def keys(self):
        """All of them, sorted, with canny's hidden ones."""
        return sorted(self.sizes())

    def sizes(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=self.prefix)
        return {entry["Key"].removeprefix(self.prefix): entry["Size"]
                for page in pages for entry in page.get("Contents", [])}

    def hidden(self):
        return [key for key in self.keys() if key.startswith(".canny-")]

    def visible(self):
        return [key for key in self.keys() if not key.startswith(".canny-")]

    def contents(self):
        """The bytes of each visible object."""
        return {key: self.read(key) for key in self.visible()}

    def uploads(self):
        """The keys of the unfinished multipart uploads in the whole bucket. MinIO cannot list them by prefix."""
        return sorted(upload["Key"].removeprefix(self.prefix) for upload in self._uploads())

    def read(self, key):
        return self.client.get_object(Bucket=self.name, Key=self.prefix + key)["Body"].read()

    def metadata(self, key):
        found = self.client.head_object(Bucket=self.name, Key=self.prefix + key)["Metadata"]
        return {name.lower(): value for name, value in found.items()}

    def write(self, key, content):
        self.client.put_object(Bucket=self.name, Key=self.prefix + key, Body=content)

    def delete(self, key):
        self.client.delete_object(Bucket=self.name, Key=self.prefix + key)

    def empty(self):
        for key in self.keys():
            self.delete(key)

    def close(self):
        """Deletes the bucket with all that it holds."""
        for upload in self._uploads():
            with contextlib.suppress(self.client.exceptions.ClientError):
                self.client.abort_multipart_upload(Bucket=self.name, Key=upload["Key"], UploadId=upload["UploadId"])
        self.client.delete_bucket(Bucket=self.name)

    def _uploads(self):
        return self.client.list_multipart_uploads(Bucket=self.name).get("Uploads", [])


class SlowLink(Service):
    """A distant network in front of a port. `env` sends a client through it."""

    def __init__(self, port, round_trip_ms, mbps):
        command = [build_directory() / "tests/slowlink", *map(str, (port, round_trip_ms, mbps))]
        super().__init__(new_directory("slowlink"), command, {})
        self.port = int(self.first_line)
        self.env = environment(self.port)


def connect_client(port):
    """A boto3 client that repeats no request."""
    # The import takes a while, and most runs of a few tests do not need it.
    import boto3
    from botocore.config import Config

    def delete_contents_too(request, **_):
        request.headers["x-minio-force-delete"] = "true"  # SeaweedFS does so without being asked

    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    config = Config(signature_version="s3v4", s3={"addressing_style": "path"}, proxies={}, read_timeout=300,
                    retries={"total_max_attempts": 1}, max_pool_connections=32)
    client = boto3.session.Session(ACCESS_KEY, SECRET_KEY, region_name=REGION).client(
        "s3", endpoint_url=environment(port)["AWS_ENDPOINT_URL"], config=config)
    client.meta.events.register("before-sign.s3.DeleteBucket", delete_contents_too)
    return client
