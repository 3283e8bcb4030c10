"""What canny costs on real NFS 4.2, counted in requests.

canny syncs its manifest once a second, so a slow run makes more requests. These tests leave the kinds of request
that this causes out of their totals, and instead add the number that a quick run makes: one write for each file,
and a few for the manifest.
"""
from support.nfs import ON_NFS

pytestmark = ON_NFS

DIRECTORIES, FILES = 5, 200
MAKE_TREE = f"""for d in $(seq {DIRECTORIES}); do
                  mkdir -p tree/$d; for ((f = 0; f < {FILES // DIRECTORIES}; ++f)); do echo $f >tree/$d/$f; done
                done"""


def total(counts, writes):
    return sum(counts.values()) - counts["WRITE"] - counts["COMMIT"] + writes


def test_a_new_file_and_an_overwritten_one(nfs):
    nfs.alice.sh(MAKE_TREE)

    def copy():
        return nfs.count_rpcs(lambda: nfs.alice.canny("cp", "tree", nfs.mnt))
    new = copy()
    assert FILES <= new["SETATTR"] <= 1.2 * FILES, new
    assert total(new, writes=FILES + 4) <= 4.8 * FILES, new
    overwritten = copy()
    assert overwritten["LINK"] == FILES and overwritten["CLOSE"] <= 1.1 * FILES, overwritten
    assert total(overwritten, writes=FILES + DIRECTORIES + 4) <= 11 * FILES, overwritten
    nfs.assert_same_tree(nfs.back / "tree", nfs.workdir / "tree", times=True)
    nfs.assert_clean()


def test_an_empty_job(nfs):
    nfs.alice.run("ls", nfs.mnt)
    counts = nfs.count_rpcs(lambda: nfs.alice.canny("run", "-t", nfs.mnt, "--", "true"))
    assert counts["CREATE"] == 1 and total(counts, writes=2) <= 25, counts
    nfs.assert_clean()
