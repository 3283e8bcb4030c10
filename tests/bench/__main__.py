"""Times canny beside the other ways to do the same, and checks every result."""
import argparse
import fnmatch
import os
import platform
import re
import statistics
import sys
from pathlib import Path

from rig import machine

from . import page
from .measure import WrongResult, measure
from .scenarios import SCENARIOS

WORTH_REPEATING = 30  # seconds


def parse_arguments():
    parser = argparse.ArgumentParser("tests/bench/run", description=__doc__, epilog="scenarios: " + " ".join(SCENARIOS))
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help="a name or a glob; all by default")
    parser.add_argument("--runs", type=int, default=3,
                        help="how often to time each way; one that is not canny's and takes 30 s is timed once")
    parser.add_argument("--quick", action="store_true", help="leave out the ways that take minutes")
    parser.add_argument("--way", action="append", help="time only this way: canny, direct, rsync, rclone, xargs")
    parser.add_argument("--tiny", action="store_true", help="try the scenarios on tiny inputs")
    parser.add_argument("--publish", nargs="?", type=Path, const=machine.PROJECT / "doc", metavar="DIR",
                        help="merge the figures into performance.json, and redraw performance.md and .svg, in doc/")
    arguments = parser.parse_args()
    if arguments.publish and not (arguments.publish / "performance.md").exists():
        parser.error(f"{arguments.publish} has no performance.md; name the scenarios before --publish")
    for pattern in arguments.scenarios:
        if not fnmatch.filter(SCENARIOS, pattern):
            parser.error(f"no scenario matches {pattern}")
    return arguments


def describe_machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
            f"{memory:.0f} GiB, Linux {platform.release().split('-')[0]}")


def time_scenario(scenario, arguments):
    """The ways take turns, so that a change in the machine's load hits all of them."""
    ways = [way for way in scenario.ways
            if way in (arguments.way or scenario.ways) and not (arguments.quick and way in scenario.slow_ways)]
    samples = {way: [] for way in ways}
    for run in range(arguments.runs):
        for way in ways:
            if way == "canny" or all(sample and sample.seconds < WORTH_REPEATING for sample in samples[way]):
                limit = scenario.max_slowdown * samples["canny"][0].seconds if samples.get("canny") else 0
                samples[way].append(measure(scenario, way, arguments.tiny, 0 if way == "canny" else limit))
    return {way: summarize([sample for sample in found if sample]) for way, found in samples.items()}


def summarize(samples):
    if not samples:
        return {"seconds": None}
    times, peaks, hedged = zip(*samples)
    return {"seconds": round(statistics.median(times), 3), "runs": [round(each, 3) for each in times],
            "peak_mb": round(max(peaks)), "hedged": round(max(hedged), 4)}


def publish(directory, name, figures):
    with page.stored_figures(directory) as stored:
        stored["machine"] = describe_machine()
        stored["scenarios"].setdefault(name, {}).update(figures)


def main():
    arguments = parse_arguments()
    if not machine.in_sandbox():
        machine.restart_in_sandbox()
    for name, scenario in SCENARIOS.items():
        if not any(fnmatch.fnmatch(name, pattern) for pattern in arguments.scenarios or "*"):
            continue
        try:
            figures = time_scenario(scenario, arguments)
        except WrongResult as error:
            sys.exit(f"{name} failed or left a wrong result: {error}")
        times = ", ".join(f"{way} {page.duration(figure)}" for way, figure in figures.items())
        print(f"{name}: {times}; speed-up {page.speed_up(figures)}, peak {page.peak(figures)}", flush=True)
        if arguments.publish:
            publish(arguments.publish, name, figures)


main()
