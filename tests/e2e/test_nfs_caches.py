"""On real NFS, what a second client has changed counts, whatever the first client has cached."""
import pytest

from support.nfs import ON_NFS

# Versions 4.1 and 4.2 cache in the same way, so the quick set leaves one out.
pytestmark = [ON_NFS, pytest.mark.parametrize("variant", ["4.2", "3", pytest.param("4.1", marks=pytest.mark.long)])]

# What the second client does to the file f, which held "old".
CHANGES = {
    "grown": "echo second version >f",
    "emptied": ": >f",
    "replaced": "echo another inode >new; mv new f",
}

# What the job then does to it.
USES = {
    "read": "cat f",
    "read-write": "cat <>f; printf X 1<>f",
    "append": "echo more >>f",
    "truncate": "truncate -s 9 f",
    "overwrite": "echo mine >f",
    "remove": "rm f",
    "rename": "mv f g; cat g",
}


def in_each(scripts):
    """One script that runs each of the given ones in its directory, and says which have failed."""
    return "\n".join(f"echo {path}; (cd {path} && {{ {script}; }}) || echo failed" for path, script in scripts.items())


def change_behind_the_cache(nfs, changes, old="echo old >f"):
    """Runs `old` in each directory, has the first client cache f there, and lets the second client change it.

    The directories lie deep, because canny's own names in the target refresh the first client's view of that.
    """
    stat_files = f"stat -c '%n %s %i' {' '.join(f'{path}/f' for path in changes)} 2>&1 || :"
    nfs.alice.sh(f"mkdir -p {' '.join(changes)}\n{in_each(dict.fromkeys(changes, old))}", cwd=nfs.back)
    cached = nfs.alice.sh(stat_files, cwd=nfs.mnt).stdout
    assert "failed" not in nfs.alice.sh(in_each(changes), cwd=nfs.mnt2).stdout
    assert nfs.alice.sh(stat_files, cwd=nfs.mnt).stdout == cached, "the test needs a cache that is still stale"


def assert_same_as_on_a_local_copy(nfs, scripts):
    nfs.alice.run("cp", "-a", nfs.back, "copy")
    expected = nfs.alice.sh(in_each(scripts), cwd=nfs.workdir / "copy").stdout
    assert "failed" not in expected
    job = nfs.alice.job(nfs.mnt, in_each(scripts), status=None)
    assert (job.stdout.splitlines(), job.status) == (expected.splitlines(), 0), job
    nfs.assert_same_tree(nfs.back, nfs.workdir / "copy", ignore=["holes"])


def test_a_job_sees_the_whole_of_a_file_that_changed_before_it_began(nfs):
    cases = {f"deep/{change}/{use}": (CHANGES[change], USES[use]) for change in CHANGES for use in USES}
    change_behind_the_cache(nfs, {path: change for path, (change, _) in cases.items()})
    assert_same_as_on_a_local_copy(nfs, {path: use for path, (_, use) in cases.items()})


def test_a_job_finds_a_file_that_its_client_remembers_as_missing(nfs):
    uses = {f"deep/er/{use}": USES[use] for use in ("read", "read-write", "append", "overwrite")}
    change_behind_the_cache(nfs, dict.fromkeys(uses, "echo it is there >f"), old=":")
    assert_same_as_on_a_local_copy(nfs, uses)


def test_a_job_works_in_a_directory_that_was_replaced_before_it_began(nfs):
    change_behind_the_cache(nfs, {"deep/er/d": "cd ..; rm -r d; mkdir d; echo new >d/f"})
    assert nfs.alice.job(nfs.mnt, "cat deep/er/d/f; echo next >deep/er/d/g").stdout == "new\n"
    assert nfs.read(nfs.back / "deep/er/d/g") == "next\n"


def test_cp_copies_the_whole_of_a_source_that_has_changed(nfs):
    change_behind_the_cache(nfs, {f"deep/source/{name}": change for name, change in CHANGES.items()})
    change_behind_the_cache(nfs, {"other/source/filled": CHANGES["grown"]}, old=": >f")
    change_behind_the_cache(nfs, {"operand/source/grown": CHANGES["grown"]})
    change_behind_the_cache(nfs, {"operand/source/filled": CHANGES["grown"]}, old=": >f")
    # As an operand, a file gets no help from the listing of its directory.
    for source in ("operand/source/filled/f", "operand/source/grown/f", "other", "deep"):
        copy = nfs.workdir / source.replace("/", "-")
        nfs.alice.canny("cp", nfs.mnt / source, copy)
        if source.endswith("/f"):
            assert nfs.read(copy) == "second version\n", source
        else:
            nfs.assert_same_tree(copy, nfs.back / source)


def test_cp_and_rm_find_no_conflict_in_a_change_from_before_they_began(nfs):
    changes = {f"deep/{tool}/{name}": change for tool in ("cp", "rm") for name, change in CHANGES.items()}
    change_behind_the_cache(nfs, changes)
    nfs.alice.sh('for name; do mkdir -p source/deep/{cp,rm}/$name; echo mine >source/deep/cp/$name/f; done', *CHANGES)
    nfs.alice.canny("cp", "source/deep/cp/.", nfs.mnt / "deep/cp")
    nfs.alice.canny("rm", *(nfs.mnt / "deep/rm" / name / "f" for name in CHANGES))
    nfs.assert_same_tree(nfs.back, nfs.workdir / "source")


def test_an_edit_of_the_same_size_during_the_job_is_a_conflict(nfs):
    nfs.alice.sh("mkdir -p deep/er; echo 0123456789 | tee deep/er/{patched,rewritten}", cwd=nfs.back)
    job = nfs.alice.start_paused(nfs.mnt, "cd deep/er; cat *; printf mine 1<>patched; echo all my own >rewritten", "")
    nfs.alice.sh("for name in *; do printf theirs 1<>$name; done", cwd=nfs.mnt2 / "deep/er")
    job.proceed().wait(75)
    for name in ("patched", "rewritten"):
        assert name in job.stderr
        assert nfs.read(nfs.back / "deep/er" / name) == "theirs6789\n"
