"""On real NFS, `canny verify` reads from the server."""
from support.nfs import ON_NFS

pytestmark = ON_NFS

# The mapping keeps the pages in the client's cache.
FLIP_AND_VERIFY = """
import mmap, os, subprocess, sys
on_client, on_server, *verify = sys.argv[1:]
with open(on_client, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as cached:
    cached.read()
    before = os.stat(on_server)
    with open(on_server, "r+b") as original:
        original.write(b"0")
    os.utime(on_server, ns=(before.st_atime_ns, before.st_mtime_ns))
    sys.exit(subprocess.run(verify).returncode)
"""


def test_a_flipped_byte_is_found_by_a_client_that_has_the_file_cached(nfs):
    name = nfs.alice.job(nfs.mnt, "seq 5000 | tee f >same", "--checksums", "--json").json()["id"]
    done = nfs.alice.run("python3", "-c", FLIP_AND_VERIFY, nfs.mnt2 / "f", nfs.back / "f",
                         "canny", "verify", name, "--in", nfs.mnt2, status=65)
    assert done.stdout == "changed    f\n"
