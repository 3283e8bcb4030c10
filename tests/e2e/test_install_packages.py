"""scripts/install-packages on other distributions, whose package managers are stand-ins here."""
import pytest

from support import PROJECT

STAND_INS = {
    "dpkg-query": "exit 1",
    "rpm": "exit 1",
    "apt-cache": 'case " $ABSENT " in *" $2 "*) echo "  Candidate: (none)" ;; *) echo "  Candidate: 1.0" ;; esac',
    "apt-get": 'echo "$@" >>calls',
    "dnf": 'echo "$@" >>calls',
}


@pytest.fixture
def install(root, workdir):
    """Returns the script's result, and the words that it gave to apt-get or dnf."""
    programs = root.mkdir(workdir / "bin")
    for name, script in STAND_INS.items():
        (programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (programs / name).chmod(0o755)
    (workdir / "calls").touch()

    def run(system, like, version, *groups, absent="", status=0):
        (workdir / "release").write_text(f'ID={system}\nID_LIKE="{like}"\nVERSION_ID={version}\nPRETTY_NAME=Other\n')
        done = root.run("unshare", "--mount", "sh", "-ec", """
            mount --bind release /etc/os-release; mount -t tmpfs tmpfs /usr/sbin; exec "$@" """, "-",
                        PROJECT / "scripts/install-packages", *groups, status=status,
                        env={"PATH": f"{programs}:/usr/bin:/bin", "ABSENT": absent})
        return done, (workdir / "calls").read_text().split()
    return run


def test_a_renamed_package_is_installed_under_the_name_that_the_release_has(install):
    _, words = install("ubuntu", "debian", "24.04", "test", absent="p7zip-full libcatch2-dev")
    assert {"7zip", "catch2", "libtirpc3t64"} <= set(words)
    assert not {"p7zip-full", "libcatch2-dev", "libtirpc3"} & set(words)


def test_a_package_that_the_release_lacks_is_named_and_nothing_is_installed(install):
    done, words = install("ubuntu", "debian", "22.04", absent="libtomlplusplus-dev", status=69)
    assert "no package libtomlplusplus-dev" in done.stderr and "install" not in words


@pytest.mark.parametrize("system, like, version, needs_epel", [
    ("rocky", "rhel centos fedora", "9.4", True), ("fedora", "", "42", False)])
def test_the_red_hat_family_gets_its_own_packages(install, system, like, version, needs_epel):
    _, words = install(system, like, version)
    assert "fuse3-devel" in words and ("epel-release" in words) == ("--enablerepo=crb" in words) == needs_epel
    assert "slurm-devel" not in words, "Slurm's headers are installed already"


@pytest.mark.parametrize("system, like, version", [("rocky", "rhel centos fedora", "8.10"), ("arch", "", "")])
def test_a_system_that_cannot_build_from_its_packages_is_sent_to_the_archive(install, system, like, version):
    done, words = install(system, like, version, status=69)
    assert "scripts/build-archive" in done.stderr and words == []
