"""Measures the serial parts of a job's requests, and estimates from them how many writers canny can serve."""
import argparse
import struct
import subprocess
import tempfile
from pathlib import Path

from rig import machine
from rig.storage import SlowFs

from . import inputs

TOTALS = ["nothing", "reading", "handling", "locked_by_requests", "locked_by_others"]
COUNTERS = struct.Struct(f"{2 * len(TOTALS)}Q")
JOBS = {"`unzip` of `tools/`": ("tools", 'unzip -q "$INPUT/tree.zip"'),
        "`cp -r` of `tools/`": ("tools", 'cp -r "$INPUT/tree/tools" .'),
        "`dd` of 1 GiB": ("large", 'dd if="$INPUT/tree/file" of=file bs=1M status=none')}


def measure(source, command, tiny):
    """Returns the microseconds of processor time for each request, by kind."""
    with SlowFs() as storage, tempfile.TemporaryDirectory() as top:
        counters, times = Path(top, "counters"), Path(top, "times")
        counters.write_bytes(bytes(COUNTERS.size))
        env = {"PATH": f"{machine.installed_prefix()}/bin:/usr/bin", "HOME": top, "REQUEST_TIMES": counters,
               "INPUT": inputs.prepare(source, tiny),
               "LD_PRELOAD": machine.build_directory() / "tests/librequest_times.so"}
        subprocess.run(["canny", "run", "--quiet", "-t", ".", "--", "env", "-u", "LD_PRELOAD",
                        "time", "-f", "%U %S", "-o", times, "sh", "-c", command], cwd=storage.mnt, env=env, check=True)
        numbers = COUNTERS.unpack(counters.read_bytes())
        job = sum(map(float, times.read_text().split())) * 1e9
    counts, spent = dict(zip(TOTALS, numbers[::2])), dict(zip(TOTALS, numbers[1::2]))
    clock = spent["nothing"] / counts["nothing"]
    spent = {kind: spent[kind] - clock * counts[kind] for kind in TOTALS}
    spent["handling"] -= 2 * clock * counts["locked_by_requests"]
    return {kind: value / counts["handling"] / 1000 for kind, value in {**spent, "job": job}.items()}


def main():
    parser = argparse.ArgumentParser("tests/bench/run cores", description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="try the first job on a tiny input")
    arguments = parser.parse_args()
    if not machine.in_sandbox():
        machine.restart_in_sandbox()
    print("| Job | The job's own time | canny's time | Of that, in the reader | Of that, under the tree lock "
          "| The shipper, under the tree lock | Writers |\n|---|--:|--:|--:|--:|--:|--:|")
    for title, job in list(JOBS.items())[:1 if arguments.tiny else None]:
        each = measure(*job, arguments.tiny)
        request = each["reading"] + each["handling"]
        serial = max(each["reading"], each["locked_by_requests"] + each["locked_by_others"])
        print(f"| {title} | {each['job']:.1f} µs | {request:.1f} µs | {each['reading'] / request:.0%} "
              f"| {each['locked_by_requests'] / request:.0%} | {each['locked_by_others']:.1f} µs "
              f"| {(each['job'] + request) / serial:.1f} |", flush=True)


main()
