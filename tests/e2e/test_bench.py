"""The benchmarks still run, check their results, and fill in their page."""
import dataclasses
import json
import os
import shutil
from xml.etree import ElementTree

import pytest

from bench.measure import WrongResult, measure
from bench.scenarios import SCENARIOS
from rig.machine import build_directory
from support import PROJECT


def test_figures_reach_the_page_and_the_chart(root, workdir):
    shutil.copy(PROJECT / "doc/performance.md", workdir)
    root.run("python3", "-Bm", "bench", "--tiny", "--runs=1", "--way=canny", "--way=direct", "--publish", workdir,
             "run", "rm", "stream", env={"PYTHONPATH": PROJECT / "tests", "BUILD_DIR": build_directory(),
                                         "RIG_SANDBOX": os.environ["RIG_SANDBOX"]})
    stored = json.loads((workdir / "performance.json").read_text())["scenarios"]
    assert f"| `canny run -- unzip` | {stored['run']['canny']['seconds']:.2f} s" in (
        workdir / "performance.md").read_text()
    assert "canny run -- unzip" in [element.text for element in ElementTree.parse(workdir / "performance.svg").iter()]


def test_a_wrong_result_is_not_timed():
    with pytest.raises(WrongResult, match="Only in"):
        measure(dataclasses.replace(SCENARIOS["cp"], ways={"idle": "true"}), "idle", tiny=True)
