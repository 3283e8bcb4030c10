"""What a bucket should hold after a job, and bringing it there after a failure."""
import hashlib
import os
import re
import shutil
import stat

import pytest

from rig.machine import wait_until
from rig.trees import names

from .transactions import erase, listed

# canny publishes a file of this size with a multipart upload, whose parts the server copies.
MULTIPART_SIZE = 7 << 20
# This is for behaviour that does not depend on the server.
ON_ONE_SERVER = pytest.mark.parametrize("s3_kind", ["minio"])


def key_of(name):
    return re.sub("[\udc80-\udcff]", lambda found: f"\u201b{ord(found[0]) & 0xff:02X}", name)


def digest(content):
    return len(content), hashlib.sha1(content).hexdigest()[:12]


def objects_for(directory):
    """The digest of each object that the manual's rules make of a tree. Special files are left out."""
    objects = {}
    for name in names(directory):
        path, key = directory / name, key_of(name)
        mode = path.lstat().st_mode
        if stat.S_ISREG(mode):
            objects[key] = digest(path.read_bytes())
        elif stat.S_ISLNK(mode):
            objects[f"{key}.rclonelink"] = digest(os.readlink(os.fsencode(path)))
        elif stat.S_ISDIR(mode) and not any(each.is_file() or each.is_dir() or each.is_symlink()
                                            for each in path.iterdir()):
            objects[f"{key}/"] = digest(b"")
    return objects


def objects_in(bucket):
    return {key: digest(b"" if key.endswith("/") else bucket.read(key)) for key in bucket.visible()}


def assert_nothing_hidden(bucket):
    __tracebackhide__ = True
    objects, uploads = bucket.hidden(), bucket.uploads()
    assert not objects and not uploads, f"hidden objects: {objects}, unfinished uploads: {uploads}"


def wait_for_bytes_in(bucket, size):
    """Waits until the hidden objects hold this many bytes."""
    wait_until(lambda: sum(bucket.sizes().values()) >= size, 60, "the output to ship")


class SampleJob:
    """A job with small files, a multipart file, a rename and a symlink. It closes the file `done` last."""

    SCRIPT = """mkdir -p a/deep b; seq 1000 >a/deep/numbers; : >a/empty; echo draft >b/draft; ln -s a link
                cp "$HOME/large" b/large; echo final >>b/draft; mv b/draft b/text; echo 0 >done"""

    def __init__(self, user, bucket, scratch):
        self.user, self.bucket, self.scratch, self.rounds = user, bucket, scratch, 0
        (user.home / "large").write_bytes(os.urandom(MULTIPART_SIZE))
        user.sh(self.SCRIPT, cwd=user.mkdir(user.home / "direct"))
        self.objects = objects_for(user.home / "direct")

    def start(self, *flags):
        return self.user.start_job(self.bucket.url, self.SCRIPT, *flags)

    def next_round(self):
        self.bucket.empty()
        self.rounds += 1
        self.bucket.use_prefix(f"round{self.rounds}")

    def assert_done_comes_last(self):
        visible = self.bucket.visible()
        assert "done" not in visible or visible == sorted(self.objects)

    def lose_node(self):
        erase(self.scratch)
        shutil.rmtree(self.user.home / ".local", ignore_errors=True)

    def recover(self, kept=("held",)):
        """Returns "all" or "none". `kept` has the states in which recovery may leave the transaction."""
        self.assert_done_comes_last()
        must_be_all = bool(self.bucket.visible())
        self.user.canny("recover", self.bucket.url)
        for row in listed(self.user, self.bucket.url):
            assert row["state"] in kept and self.bucket.visible() == []
            must_be_all = self.rounds % 2 == 1
            self.user.canny("commit" if must_be_all else "rollback", row["id"], "-t", self.bucket.url)
            assert must_be_all or self.bucket.visible() == []
        found = objects_in(self.bucket)
        assert found == (self.objects if found or must_be_all else {})
        assert_nothing_hidden(self.bucket)
        return "all" if found else "none"
