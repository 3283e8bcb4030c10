"""Counts the round trips of a transaction on many simulated nodes, each with a slowfs client of its own."""
import argparse
import contextlib
import shutil
import subprocess
import time

from rig import machine
from rig.storage import SlowFs


def measure(mode, count):
    """Returns the coordinator's round trips, those of a node on average, and the seconds from the step's end."""
    with contextlib.ExitStack() as stack:
        scratch = machine.new_directory("crowd")
        stack.callback(shutil.rmtree, scratch)
        first = stack.enter_context(SlowFs())
        others = [stack.enter_context(SlowFs(back=first.back)) for _ in range(count)]

        def start(role, client, *words, **options):
            program = machine.build_directory() / "tests/crowd"
            return subprocess.Popen([program, role, client.mnt, scratch, str(count), *words], text=True, **options)

        lead = start("lead", first, mode, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        transaction = lead.stdout.readline().strip()
        parts = [start("part", client, transaction, str(index)) for index, client in enumerate(others)]
        statuses = [part.wait() for part in parts]
        began = time.monotonic()
        lead.communicate("\n")
        seconds = time.monotonic() - began
        found = {path.name: path.is_file() and path.read_text() for path in first.back.iterdir()}
        if any([*statuses, lead.returncode]) or found != {f"rank.{index}": f"rank.{index}" for index in range(count)}:
            raise RuntimeError(f"{count} nodes failed or left a wrong result in {mode} capture")
        trips = [client.counters()["round_trips"] for client in (first, *others)]
        return trips[0], sum(trips[1:]) / count, seconds


def main():
    parser = argparse.ArgumentParser("tests/bench/run nodes", description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[8, 64], metavar="NODES")
    counts = parser.parse_args().counts
    if not machine.in_sandbox():
        machine.restart_in_sandbox()
    print("| Capture | Nodes | Coordinator | Each node | In all, per node | Step's end to commit |")
    print("|---|--:|--:|--:|--:|--:|")
    for mode in ("shared", "per-node"):
        for count in counts:
            lead, each, seconds = measure(mode, count)
            print(f"| `{mode}` | {count} | {lead} | {each:.0f} | {lead / count + each:.0f} | {seconds:.2f} s |",
                  flush=True)


if __name__ == "__main__":
    main()
