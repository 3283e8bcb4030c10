"""The checks that keep the source code in layers, and its locks in order."""
import os
import subprocess

import pytest

from support import PROJECT, require


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


@pytest.mark.parametrize("file, include, is_allowed", [
    ("txn/ship/a.cpp", '"txn/tree/b.hpp"', True),
    ("txn/tree/a.hpp", '"txn/ship/b.hpp"', False),
    ("txn/tree/a.cpp", '"../ship/b.hpp"', False),
    ("txn/tree/a.cpp", "<txn/ship/b.hpp>", False),
    ("job/slurm/a.cpp", '"cli/settings/b.hpp"', False),
    ("spank-plugin/a.cpp", '"job/protocol/b.hpp"', True),
    ("spank-plugin/a.cpp", '"txn/storage/b.hpp"', False),
    ("txn/unlisted/a.cpp", "<vector>", False),
])
def test_the_layer_check_refuses_an_include_that_points_upwards(tmp_path, file, include, is_allowed):
    for path, text in {"txn/ship/b.hpp": "", file: f"#include {include}\n"}.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    result = run(PROJECT / "scripts/check-layers", tmp_path)
    assert result.returncode == (0 if is_allowed else 1)
    assert (file in result.stdout) != is_allowed


@pytest.mark.long
def test_the_linter_reports_an_inode_that_is_used_while_the_tree_lock_is_released(tmp_path):
    require("clang-tidy")
    source = tmp_path / "race.cpp"
    source.write_text("""#include "txn/tree/change_tree.hpp"
        uint64_t size_of_root(const canny::ChangeTree& tree) {
          canny::TreeLock lock(tree);
          const canny::Inode& root = tree.root();
          const canny::TreeUnlock unlocked(lock);
          return root.attributes.size;
        }""")
    result = run("clang-tidy", f"--config-file={PROJECT}/.clang-tidy", source, "--", "-std=c++20", f"-I{PROJECT}")
    assert result.returncode != 0
    assert "error: reading variable 'attributes' requires holding mutex 'tree_mutex'" in result.stdout


@pytest.mark.long
def test_the_project_builds_without_unity_builds(tmp_path):
    result = run(PROJECT / "scripts/build", "-DCMAKE_UNITY_BUILD=OFF", "-DCMAKE_BUILD_TYPE=Debug", "-DCANNY_WERROR=ON",
                 env={**os.environ, "BUILD_DIR": str(tmp_path)})
    assert result.returncode == 0, result.stdout[-4000:]
