"""On real NFS, canny leaves what a direct run does: contents, permissions and removals."""
import pytest

from support.nfs import ON_NFS, VERSIONS

pytestmark = ON_NFS

REAL_ARCHIVE = """
mkdir -p tree/{bin,lib,empty}; cd tree
cp -a /usr/share/common-licenses licenses; cp -a /usr/lib/python3.11/json/*.py lib/; cp -a /usr/bin/true bin/
ln -s ../lib/tool.py bin/tool; chmod 600 lib/scanner.py; chmod 444 lib/decoder.py; chmod 750 lib
zip -qr --symlinks ../real.zip .
"""


def test_the_two_clients_have_caches_of_their_own(nfs):
    nfs.alice.sh("echo old >f; stat f", cwd=nfs.mnt)
    nfs.alice.sh("echo longer >f", cwd=nfs.mnt2)
    assert nfs.alice.sh("stat -c %s f; cat f", cwd=nfs.mnt).stdout == "4\nlonger\n"
    assert "Permission denied" in nfs.root.sh("touch g", cwd=nfs.mnt, status=1).stderr


@pytest.mark.parametrize("variant", VERSIONS)
def test_unzip_and_unzip_again_equal_a_direct_run(nfs):
    def result(name):
        """unzip sets the times of files, but not of symlinks or of directories that were there."""
        return {path: {**entry, "mtime": entry["type"] == "-" and entry["mtime"]}
                for path, entry in nfs.snapshot(nfs.back / name, times=True).items()}
    nfs.alice.sh(f"mkdir {nfs.back}/{{direct,canny}}; {REAL_ARCHIVE}")
    unzip = ["unzip", "-qo", nfs.workdir / "real.zip"]
    for _ in range(2):
        nfs.alice.run(*unzip, cwd=nfs.mnt / "direct")
        nfs.alice.canny("run", "--", *unzip, cwd=nfs.mnt / "canny")
        nfs.assert_same_tree(result("canny"), result("direct"))
    assert "bin/tool" in nfs.names(nfs.back / "canny")
    nfs.assert_clean()


def test_a_removed_directory_stays_gone_though_a_file_in_it_is_open(nfs):
    nfs.alice.sh("mkdir d; echo old >d/f", cwd=nfs.back)
    reader = nfs.alice.start("bash", "-c", "exec 3<d/f; echo opened; read -r _", cwd=nfs.mnt, stdin=None)
    reader.wait_for("opened")
    nfs.alice.job(nfs.mnt, "rm -r d")
    assert [name for name in nfs.names(nfs.back) if not name.startswith(".canny-")] == []
    reader.proceed().wait()
    # The client deletes its .nfs name in the background.
    nfs.root.sh('while [ -n "$(find . -name ".nfs*")" ]; do sleep 0.2; done', cwd=nfs.back)
    nfs.alice.canny("recover", nfs.mnt)
    assert nfs.names(nfs.back) == []
    nfs.assert_clean()


@pytest.mark.parametrize("make, made", [
    ("echo first-file >p/new", {"q/out": "first-file\n"}),
    ("mkdir -p p/new/sub; echo first-file >p/new/f; echo last-file >p/new/sub/g",
     {"q/out/f": "first-file\n", "q/out/sub/g": "last-file\n"})], ids=["file", "tree"])
def test_new_output_that_has_shipped_can_move_across_a_project_border(nfs, make, made):
    nfs.root.sh("""install -d -o alice -g alice p q
                   xfs_io -c 'chproj 41' -c 'chattr +P' p; xfs_io -c 'chproj 42' -c 'chattr +P' q""", cwd=nfs.back)
    job = nfs.alice.start_paused(nfs.mnt, make, "mv p/new q/out")
    for text in made.values():
        nfs.wait_until_shipped(text.strip())
    job.proceed().wait()
    assert {path: nfs.read(nfs.back / path) for path in made} == made
    assert nfs.names(nfs.back / "p") == []
    nfs.assert_clean()


@pytest.mark.parametrize("command, left", [("commit", ["f"]), ("rollback", [])])
def test_squashed_root_can_end_a_transaction_that_it_holds(nfs, command, left):
    nfs.root.run("chmod", "777", nfs.back)
    held = nfs.root.job(nfs.mnt, "echo held >f", "--hold").stdout.split()[-1]
    nfs.root.canny(command, held)
    assert nfs.names(nfs.back) == left
    nfs.assert_clean()


def test_squashed_root_can_recover_its_dead_transaction(nfs):
    nfs.root.run("chmod", "777", nfs.back)
    nfs.root.start_paused(nfs.mnt, "echo unfinished >f", "")
    nfs.wait_until_shipped("unfinished")
    nfs.kill_all()
    nfs.root.canny("recover", nfs.mnt)
    assert nfs.names(nfs.back) == []


@pytest.mark.parametrize("variant", VERSIONS)
def test_an_acl_survives_a_rewrite(nfs):
    nfs.alice.sh("mkdir direct canny; echo old | tee {direct,canny}/f; setfacl -m u:bob:rw,g::-,o::- */f", cwd=nfs.back)
    nfs.alice.sh("echo newer >f", cwd=nfs.mnt / "direct")
    nfs.alice.job(nfs.mnt / "canny", "echo newer >f")
    nfs.assert_same_tree(nfs.back / "canny", nfs.back / "direct")


@pytest.mark.parametrize("variant", ["4.2", "4.1"])
@pytest.mark.parametrize("prepare, script", [
    ("chmod 770 .; chown bob: .; setfacl -m u:alice:rwx .", "echo new >f; mkdir d; ls"),
    ("echo his >f; chmod 600 f; chown bob: f; setfacl -m u:alice:rw f", "cat f; echo mine >>f; cat f")],
    ids=["directory", "file"])
def test_an_acl_grants_access_to_what_a_colleague_owns(nfs, prepare, script):
    nfs.root.sh(f"install -d -o alice -g alice direct canny; for d in *; do (cd $d; {prepare}); done", cwd=nfs.back)
    direct = nfs.alice.sh(script, cwd=nfs.mnt / "direct")
    assert nfs.alice.job(nfs.mnt / "canny", script).stdout == direct.stdout
    nfs.assert_same_tree(nfs.back / "canny", nfs.back / "direct")


# Only version 4.2 sends the umask apart from the mode, so that the server can ignore it.
@pytest.mark.parametrize("variant, mode", [("4.2", "0o664"), ("4.1", "0o644")])
@pytest.mark.parametrize("direct, with_canny", [
    ("mkdir d; echo x | tee d/f f", "canny run -- sh -c 'mkdir d; echo x | tee d/f f'"),
    ('tar -xf "$1"', 'canny extract "$1"')], ids=["run", "extract"])
def test_a_default_acl_and_the_umask_combine_as_in_a_direct_run(nfs, mode, direct, with_canny):
    nfs.alice.sh(f"""mkdir {nfs.back}/{{direct,canny}}; setfacl -d -m g:project:rwx {nfs.back}/*
                     umask 0; mkdir d; echo x | tee d/f f; tar -cf open.tar d f""")
    nfs.alice.sh(direct, nfs.workdir / "open.tar", cwd=nfs.mnt / "direct")
    nfs.alice.sh(with_canny, nfs.workdir / "open.tar", cwd=nfs.mnt / "canny")
    expected = nfs.snapshot(nfs.back / "direct")
    assert expected[b"d/f"]["mode"] == mode
    nfs.assert_same_tree(nfs.back / "canny", expected)


def test_root_finds_transactions_under_root_squash(nfs):
    nfs.root.sh("install -d -m 700 closed; install -d -m 700 -o alice -g alice a", cwd=nfs.back)
    name = nfs.alice.canny("run", "--hold", "-t", "a/out", "--", "touch", "a/out/f", cwd=nfs.mnt).stdout.strip()
    seen = nfs.root.canny("status", "--recursive", "--json", nfs.mnt2).json()
    assert [(row["id"], row["user"], row["state"]) for row in seen["transactions"]] == [(name, "alice", "held")]
    assert [each["path"] for each in seen["unreadable"]] == [f"{nfs.mnt2}/closed"]
    nfs.alice.canny("rollback", name)
