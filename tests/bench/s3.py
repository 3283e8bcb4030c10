"""Times canny beside s5cmd and rclone on real S3 servers, behind a link with a 20 ms round trip and 100 MB/s."""
import argparse
import contextlib
import hashlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from rig import machine, s3

from . import inputs, page

ROUND_TRIP_MS, MBPS = 20, 100


@dataclass(frozen=True)
class Workload:
    """doc/performance.md says which other flags were tried for the peers."""
    title: str
    input: str
    s5cmd: str
    rclone: str
    is_job: bool = False


SMALL_FILES = {"input": "tools", "s5cmd": "--numworkers 64 cp", "rclone": "--transfers 64"}
LARGE_FILES = {"input": "frames", "s5cmd": "--numworkers 8 cp", "rclone": "--transfers 8"}
WORKLOADS = {
    "tools": Workload("`cp` of `tools/`", **SMALL_FILES),
    "large": Workload("`cp` of 64 files of 32 MiB", **LARGE_FILES),
    "job": Workload("A job that computes between 64 files of 32 MiB", **LARGE_FILES, is_job=True),
}
# These flags leave out every request but the uploads.
RCLONE = "rclone copy -q --links --no-check-dest --s3-no-head --s3-no-check-bucket"
# The job sleeps in place of computing, because the server and the link need the processors too.
JOB = 'for file in "$INPUT"/*; do sleep "$PAUSE"; cp "$file" "$CANNY_OUT"; done'


def scripts(workload):
    source = '"$CANNY_OUT"' if workload.is_job else '"$INPUT"'
    peers = {"s5cmd": f's5cmd --log error {workload.s5cmd} --no-follow-symlinks {source}/ "$URL/"',
             "rclone": f'{RCLONE} {workload.rclone} {source} "$REMOTE"'}
    if not workload.is_job:
        return {"canny": 'canny cp --quiet "$INPUT" "$URL"', **peers}
    return {"canny": f"""canny run --quiet -t "$URL" -- bash -ec '{JOB}'""",
            **{way: f'CANNY_OUT=$TMPDIR; {JOB}; {script}' for way, script in peers.items()}}


def check(bucket, tree):
    """Reads every regular file back. Each tool has its own rule for symlinks."""
    def differs(path):
        content = bucket.read(str(path.relative_to(tree)))
        return hashlib.sha1(content).digest() != hashlib.sha1(path.read_bytes()).digest()
    files = [path for path in tree.rglob("*") if path.is_file() and not path.is_symlink()]
    with ThreadPoolExecutor(2) as pool:
        if any(pool.map(differs, files)) or bucket.hidden() or bucket.uploads():
            sys.exit(f"the result in {bucket.kind} is wrong")


def measure(server, script, tree, pause, is_checked):
    """Returns the seconds that the script takes, with a new bucket and a new home directory."""
    with contextlib.ExitStack() as stack:
        bucket = stack.enter_context(contextlib.closing(server.new_bucket()))
        link = stack.enter_context(s3.SlowLink(server.port, ROUND_TRIP_MS, MBPS))
        home = machine.new_directory("bench")
        stack.callback(shutil.rmtree, home)
        env = {"PATH": f"{machine.installed_prefix()}/bin:{s3.client_directory()}:/usr/sbin:/usr/bin", "HOME": home,
               "TMPDIR": stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")), "INPUT": tree,
               "URL": bucket.url, "REMOTE": bucket.remote, "PAUSE": f"{pause:.3f}", **link.env}
        os.sync()
        start = time.monotonic()
        done = subprocess.run(["bash", "-euc", script], env=env, cwd=home, stderr=subprocess.PIPE, text=True)
        seconds = time.monotonic() - start
        if done.returncode != 0:
            sys.exit(f"{script} failed:\n{done.stderr[-2000:]}")
        if is_checked:
            check(bucket, tree)
        return seconds


def time_workload(server, workload, arguments):
    tree = inputs.prepare(workload.input, arguments.tiny) / "tree"
    pause = 0
    if workload.is_job:
        sizes = [path.stat().st_size for path in tree.iterdir()]
        pause = statistics.mean(sizes) / (MBPS * 1e6)
    ways = {way: script for way, script in scripts(workload).items() if way in (arguments.way or [way])}
    runs = [{way: measure(server, script, tree, pause, not arguments.unchecked) for way, script in ways.items()}
            for _ in range(arguments.runs)]
    return {way: {"seconds": round(statistics.median(run[way] for run in runs), 3),
                  "runs": [round(run[way], 3) for run in runs]} for way in ways}


def parse_arguments():
    parser = argparse.ArgumentParser("tests/bench/run s3", description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"{', '.join(WORKLOADS)}; all by default")
    parser.add_argument("--server", action="append", choices=s3.PORTS, help="use only this server")
    parser.add_argument("--way", action="append", choices=["canny", "s5cmd", "rclone"], help="time only this way")
    parser.add_argument("--runs", type=int, default=3, help="how often to time each way")
    parser.add_argument("--tiny", action="store_true", help="try the workloads on tiny inputs")
    parser.add_argument("--unchecked", action="store_true", help="do not read the results back")
    parser.add_argument("--publish", nargs="?", type=Path, const=machine.PROJECT / "doc", metavar="DIR",
                        help="merge the figures into performance.json, and redraw performance.md, in doc/")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()}")
    if arguments.publish and arguments.unchecked:
        parser.error("only checked results are published")
    return arguments


def report(server, name, arguments):
    figures = time_workload(server, WORKLOADS[name], arguments)
    times = ", ".join(f"{way} {page.duration(figure)}" for way, figure in figures.items())
    print(f"{name} on {server.kind}: {times}; speed-up {page.speed_up(figures)}", flush=True)
    if arguments.publish:
        with page.stored_figures(arguments.publish) as stored:
            row = stored.setdefault("s3", {}).setdefault(WORKLOADS[name].title, {})
            row.setdefault(s3.TITLES[server.kind], {}).update(figures)


def main():
    arguments = parse_arguments()
    if not machine.in_sandbox():
        machine.restart_in_sandbox()
    for kind in arguments.server or s3.PORTS:
        with s3.Server(kind) as server:
            for name in arguments.workloads or WORKLOADS:
                report(server, name, arguments)


if __name__ == "__main__":
    main()
