"""The benchmarks still run, check their results, and fill in their page."""
import argparse
import dataclasses
import json
import os
import shutil
from xml.etree import ElementTree

import pytest

import bench.s3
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


def test_the_figures_of_s3_reach_the_page(s3_servers, workdir):
    arguments = argparse.Namespace(tiny=True, runs=1, way=None, unchecked=False, publish=workdir)
    shutil.copy(PROJECT / "doc/performance.md", workdir)
    (workdir / "performance.json").write_text('{"machine": "this one", "scenarios": {}}')
    bench.s3.report(s3_servers["minio"], "tools", arguments)
    [row] = json.loads((workdir / "performance.json").read_text())["s3"].values()
    seconds = [bench.page.duration(row["MinIO"][way]) for way in ("canny", "s5cmd", "rclone")]
    assert f"| MinIO | {' | '.join(seconds)} |" in (workdir / "performance.md").read_text()
