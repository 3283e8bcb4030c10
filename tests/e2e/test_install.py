"""What is installed, by `cmake --install` and by the packages."""
import os
import pty
import re
import subprocess
from pathlib import Path

import pytest

from rig.machine import build_directory, new_directory, run_in_build
from rig.slurm import Slurm
from support import PROJECT, names, require


@pytest.fixture
def commands(alice):
    return re.findall(r"(?m)^  (\w+)  ", alice.canny("--help").stdout.partition("Commands:")[2])


def test_the_version_names_the_release_and_the_manifest(alice):
    release = re.search(r"project\(canny VERSION (\S+)", (PROJECT / "CMakeLists.txt").read_text())[1]
    assert re.fullmatch(rf"canny {release} \(manifest version \d+\)\n", alice.canny("--version").stdout)


def test_a_user_installs_into_their_home(root, alice, target):
    """alice may read everything and write to a throwaway layer over the build, as if she had built it."""
    layer, work = alice.mkdir(alice.cwd / "layer"), root.mkdir(alice.cwd / "work")
    root.run("unshare", "--mount", "sh", "-ec", f"""
        mount -t overlay -o "lowerdir=$0,upperdir={layer},workdir={work}" overlay "$0"; rm -f "$0"/install_manifest*
        setpriv --reuid=alice --regid=alice --init-groups --inh-caps=+dac_read_search --ambient-caps=+dac_read_search \
            cmake --install "$0" --prefix {alice.home}/.local""", build_directory())
    local = alice.home / ".local"
    installed = [Path(line) for line in (layer / "install_manifest.txt").read_text().splitlines()]
    assert sorted(installed) == sorted(path for path in local.rglob("*") if path.is_file())
    assert f"\noptional {local}/lib/slurm/spank_canny.so\n" in (
        local / "share/doc/canny-slurm/plugstack.conf").read_text()
    alice.run(local / "bin/canny", "run", "touch", "f", cwd=target)
    assert names(target) == ["f"]


def test_only_the_plugin_needs_slurms_headers(root, workdir):
    targets = root.run("unshare", "--mount", "sh", "-ec", """
        mount -t tmpfs tmpfs /usr/include/slurm; cmake -S "$0" -B bare -G Ninja -DBUILD_TESTING=OFF
        ninja -C bare -t targets all""", PROJECT).stdout
    assert "bin/canny:" in targets and "spank_canny" not in targets
    assert 'CPACK_COMPONENTS_ALL "program"' in (workdir / "bare/CPackConfig.cmake").read_text()
    includes = root.run("ninja", "-C", build_directory(), "-t", "deps").stdout.split("\n\n")
    assert {record.split("/")[0] for record in includes if "/usr/include/slurm/" in record} == {"spank-plugin"}


def test_the_plugin_runs_with_the_checkout_and_the_build_gone(alice, prefix, target, services):
    require("munged", "slurmctld", "slurmd")
    services.append(Slurm(plugstack=(prefix / "share/doc/canny-slurm/plugstack.conf").read_text()))
    gone = [build_directory(), PROJECT]
    for directory in gone:
        subprocess.run(["mount", "-t", "tmpfs", "tmpfs", directory], check=True)
    try:
        script = f'echo "$CANNY_TXN" >id; find {PROJECT} {gone[0]} -type f >found 2>/dev/null; exit $0'
        for status, expected in [(3, []), (0, ["found", "id"])]:
            done = alice.on(services[-1]).run("srun", "--canny-txn", "/bin/sh", "-c", script, status, status=status,
                                              cwd=target, env={"PATH": "/usr/bin:/bin"})
            assert names(target) == expected
    finally:
        for directory in reversed(gone):
            subprocess.run(["umount", "--lazy", directory], check=True)
    assert "canny: committed" in done.stderr and (target / "id").read_text().strip()
    assert (target / "found").read_text() == ""


def test_the_plugin_builds_with_only_a_compiler_and_slurms_headers(root, alice, prefix, target, workdir, services):
    require("munged", "slurmctld", "slurmd")
    site = workdir / "site"
    root.run("install", "-D", prefix / "bin/canny", site / "bin/canny")
    line = root.run("unshare", "--mount", "sh", "-ec", """
        for library in boost fmt fuse3 spdlog; do mount -t tmpfs tmpfs /usr/include/$library; done; exec "$@" """, "-",
                    PROJECT / "scripts/build-plugin", site, env={"CXXFLAGS": "-O0"}, timeout=600).stdout
    services.append(Slurm(plugstack=line))
    done = alice.on(services[-1]).run("srun", "--canny-txn", "touch", "f", cwd=target)
    assert "canny: committed" in done.stderr and names(target) == ["f"]


@pytest.mark.long
def test_installed_from_a_git_url_it_runs_a_job(root, alice, target, workdir):
    """The manual's commands install the last commit. Without optimisation they take less time."""
    root.sh('git clone --quiet --bare --no-local "$1" canny.git; chown -R alice: canny.git', PROJECT,
            env={"GIT_CONFIG_GLOBAL": trusting_git(workdir)})
    section = (PROJECT / "doc/install.md").read_text().partition("## From a git URL")[2]
    alice.sh(section.partition("```bash\n")[2].partition("```")[0], cwd=alice.home, timeout=1800,
             env={"URL": f"file://{workdir}/canny.git", "CMAKE_BUILD_TYPE": "None", "PATH": "/usr/bin:/bin"})
    assert not list(alice.home.rglob("CMakeLists.txt"))
    alice.run(alice.home / ".local/bin/canny", "run", "touch", "f", cwd=target)
    assert names(target) == ["f"]


def trusting_git(directory):
    """Root may clone a checkout that belongs to another user only with this configuration."""
    (directory / "gitconfig").write_text("[safe]\ndirectory = *\n")
    return directory / "gitconfig"


def test_the_module_file_finds_its_installation_through_a_link(alice, prefix, workdir):
    require("modulecmd")
    (workdir / "modules").mkdir()
    (workdir / "modules/canny").symlink_to(prefix / "share/modulefiles/canny")
    done = alice.sh('eval "$(modulecmd bash load canny)"; command -v canny',
                    env={"PATH": "/usr/bin:/bin", "MODULEPATH": workdir / "modules"})
    assert done.stdout == f"{prefix}/bin/canny\n"


def test_the_conda_recipe_names_this_release(alice):
    assert f"\n  version: {alice.canny('--version').stdout.split()[1]}\n" in (
        PROJECT / "packaging/conda/recipe.yaml").read_text()


def test_the_archives_check_refuses_a_program_that_needs_this_system(root, prefix):
    problems = root.run("python3", "-B", PROJECT / "packaging/archive/check.py", prefix, status=1).stdout
    assert "canny needs GLIBC_2.34" in problems and "GLIBC_2.28" not in problems
    assert re.search(r"needs libfuse3.*not in the archive", problems) and "does not look for its libraries" in problems
    assert "libcurl.so.4 is not in the archive" in problems


@pytest.fixture(scope="module")
def packages():
    require("dpkg-shlibdeps", "rpmbuild")
    directory = new_directory("packages")
    run_in_build("cpack", "-B", directory)
    return directory


def test_the_plugin_has_a_package_of_its_own(packages, root, alice, target):
    release = ".".join(root.run("slurmd", "-V").stdout.split()[-1].split(".")[:2])
    for suffix, files, needs, zsh in [
            ("deb", 'dpkg --fsys-tarfile "$1" | tar -t | cut -c2-', 'dpkg -f "$1" Depends', "vendor-completions"),
            ("rpm", 'rpm -qpl "$1"', 'rpm -qp --requires "$1"', "site-functions")]:
        [plugin] = packages.glob(f"canny-slurm{release}[-_]*.{suffix}")
        [program] = set(packages.glob(f"*.{suffix}")) - {plugin}
        contents = root.sh(files, program).stdout.split()
        assert {"/usr/bin/canny", "/usr/share/doc/canny/canny.toml", f"/usr/share/zsh/{zsh}/_canny",
                "/usr/share/bash-completion/completions/canny"} <= set(contents)
        assert any(name.startswith("/usr/share/man/man1/canny.1") for name in contents)
        assert not any("spank" in name for name in contents)
        assert "/usr/lib/slurm/spank_canny.so" in root.sh(files, plugin).stdout.split()
        requirements = root.sh(needs, program).stdout
        assert "libarchive" in requirements and "fuse3" in requirements and "slurm" not in requirements
        assert "libcurl" in requirements
        assert re.search(r"canny \(?= \d", root.sh(needs, plugin).stdout)

    alice.sh(f"for package in {packages}/*.deb; do dpkg -x $package tree; done")
    assert "\noptional /usr/lib/slurm/" in (alice.cwd / "tree/usr/share/doc/canny-slurm/plugstack.conf").read_text()
    alice.run(alice.cwd / "tree/usr/bin/canny", "run", "touch", "f", cwd=target)
    assert names(target) == ["f"]


def test_the_deb_enables_its_profile_only_where_apparmor_can_read_it(packages, root, workdir):
    """A stand-in plays AppArmor's parser. `tests/fresh-debian deb` tries the real one."""
    [package] = packages.glob("canny_*.deb")
    root.sh('dpkg -x "$1" tree; dpkg -e "$1" control; mkdir bin; cp -a /etc etc; rm -rf etc/mtab etc/apparmor.d',
            package)
    assert "\n  userns,\n" in (workdir / "tree/usr/share/canny/apparmor-profile").read_text()
    link = workdir / "etc/apparmor.d/canny"
    (link.parent / "disable").mkdir(parents=True)

    def is_enabled_after(script, action, parser):
        root.sh(f"ln -sf /bin/{parser} bin/apparmor_parser")
        root.run("unshare", "--mount", "sh", "-ec", 'mount --bind etc /etc; PATH=$PWD/bin:$PATH; exec "$@"', "-",
                 f"control/{script}", action)
        return link.is_symlink()
    assert not is_enabled_after("postinst", "configure", parser="false")
    assert is_enabled_after("postinst", "triggered", parser="true")
    assert not is_enabled_after("prerm", "remove", parser="true")
    (link.parent / "disable/canny").symlink_to("../canny")
    assert not is_enabled_after("postinst", "configure", parser="true")
    link.write_text("the site's own")
    assert not is_enabled_after("postinst", "configure", "true") and not is_enabled_after("prerm", "remove", "true")
    assert link.read_text() == "the site's own" and not os.path.lexists(workdir / "etc/mtab")


def test_every_command_has_a_man_page_with_its_options(alice, commands):
    require("man")

    def page(name):
        done = alice.run("man", "--warnings", name, env={"LANG": "C", "MANWIDTH": 200})
        assert done.stderr == ""
        return done.stdout
    overview = page("canny")
    assert "run" in commands and "CANNY_SCRATCH_LIMIT" in page("canny.toml")
    for command in commands:
        assert f"canny-{command}(1)" in overview
        usage = alice.canny(command, "--help").stdout
        assert usage.startswith("Examples:")
        assert set(re.findall(r"--[a-z-]+", usage)) == set(re.findall(r"--[a-z-]+", page(f"canny-{command}")))


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_the_tab_key_completes(alice, prefix, target, shell):
    require(shell)
    held = alice.job(target, "touch f", "--hold").stdout.strip()
    start, setup = {
        "bash": ("bash --norc", f". {prefix}/share/bash-completion/completions/canny"),
        "zsh": ("zsh -f", f"fpath+=({prefix}/share/zsh/site-functions); autoload compinit; compinit -u -D")}[shell]
    lines = {"rollb\t": "rollback", "run --on-fail\t": "run --on-failure", "commit \t": f"commit {held}",
             "run --on-failure=ho\t": "run --on-failure=hold", "status -t targ\t": "status -t target"}
    master, slave = pty.openpty()
    terminal = alice.start("sh", "-c", f"exec setsid -c -w {start} -i >&0 2>&0", stdin=slave, env={"TERM": "xterm"})
    typed = [setup, 'canny() { echo "$*" >>completed; }', *(f"canny {line}" for line in lines), "exit\n"]
    os.write(master, "\n".join(typed).encode())
    terminal.wait(timeout=30)
    assert [line.rstrip("=/") for line in (alice.cwd / "completed").read_text().splitlines()] == list(lines.values())
