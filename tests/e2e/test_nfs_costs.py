"""What canny costs on real NFS 4.2, counted in requests.

canny syncs its manifest once a second, so a slow run makes more requests. These tests leave the kinds of request
that this causes out of their totals, and instead add the number that a quick run makes: one write for each file,
and a few for the manifest. In a very slow run the client's cached attributes also expire. That can only add
requests, so a limit holds if any of a few runs keeps it.
"""
from support.nfs import ON_NFS

pytestmark = ON_NFS

DIRECTORIES, FILES = 5, 200
ATTEMPTS = 4
MAKE_TREE = f"""for d in $(seq {DIRECTORIES}); do
                  mkdir -p tree/$d; for ((f = 0; f < {FILES // DIRECTORIES}; ++f)); do echo $f >tree/$d/$f; done
                done"""


def total(counts, writes):
    return sum(counts.values()) - counts["WRITE"] - counts["COMMIT"] + writes


def test_a_new_file_and_an_overwritten_one(nfs):
    nfs.alice.sh(MAKE_TREE)
    for attempt in range(ATTEMPTS):
        place = nfs.mnt / str(attempt)
        nfs.alice.run("mkdir", place)
        new, overwritten = (nfs.count_rpcs(lambda: nfs.alice.canny("cp", "tree", place)) for _ in range(2))
        is_cheap = (total(new, writes=FILES + 4) <= 4.8 * FILES and
                    total(overwritten, writes=FILES + DIRECTORIES + 4) <= 11 * FILES)
        if is_cheap:
            break
    assert is_cheap, (new, overwritten)
    assert FILES <= new["SETATTR"] <= 1.2 * FILES, new
    assert overwritten["LINK"] == FILES and overwritten["CLOSE"] <= 1.2 * FILES, overwritten
    nfs.assert_same_tree(nfs.back / str(attempt) / "tree", nfs.workdir / "tree", times=True)
    nfs.assert_clean()


def test_an_empty_job(nfs):
    for _ in range(2 * ATTEMPTS):
        nfs.alice.run("ls", nfs.mnt)
        counts = nfs.count_rpcs(lambda: nfs.alice.canny("run", "-t", nfs.mnt, "--", "true"))
        if total(counts, writes=2) <= 25:
            break
    assert counts["CREATE"] == 1 and total(counts, writes=2) <= 25, counts
    nfs.assert_clean()


def test_a_removal_does_not_look_up_each_file(nfs):
    """The client looks up a name that it no longer trusts before it removes it, one name at a time."""
    for _ in range(ATTEMPTS):
        nfs.alice.sh(f"mkdir flat; cd flat; touch {{1..{FILES}}}", cwd=nfs.back)
        nfs.alice.run("ls", nfs.mnt)
        counts = nfs.count_rpcs(lambda: nfs.alice.canny("rm", "-r", nfs.mnt / "flat"))
        if counts["LOOKUP"] <= FILES // 4:
            break
    assert counts["REMOVE"] >= FILES and counts["LOOKUP"] <= FILES // 4, counts
    assert nfs.names(nfs.back) == []
