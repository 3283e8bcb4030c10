"""On real NFS, one client can undo what another has committed."""
import pytest

from support.nfs import ON_NFS

pytestmark = [ON_NFS, pytest.mark.parametrize("variant", ["4.2", pytest.param("3", marks=pytest.mark.long)])]


def test_undo_works_from_the_second_client(nfs):
    nfs.alice.sh("""mkdir -p d/gone; seq 2000 >d/edited; echo old | tee d/f d/log d/gone/f
                    find . -exec touch -d @1000000000 {} +""", cwd=nfs.back)
    start = nfs.snapshot(nfs.back, times=True)
    script = "cd d; echo new >f; echo X 1<>edited; echo more >>log; rm -r gone; mkdir new; touch new/f"
    name = nfs.alice.job(nfs.mnt, script, "--keep-old=1h", "--json").json()["id"]
    # The second client has cached the file before the first one changes it.
    nfs.alice.sh("stat d/new/f", cwd=nfs.mnt2)
    nfs.alice.sh("echo later >d/new/f", cwd=nfs.mnt)
    done = nfs.alice.canny("undo", name, "-t", nfs.mnt2, "--json", status=75)
    assert [each["path"] for each in done.json()["error"]["conflicts"]] == ["d/new/f"]
    nfs.alice.canny("undo", name, "-t", nfs.mnt2, "--on-conflict=mine")
    nfs.assert_same_tree(nfs.back, start, times=True)
    nfs.assert_clean()
