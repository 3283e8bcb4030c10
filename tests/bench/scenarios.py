"""What is timed. Each way is a bash script that leaves the same result.

The scripts see $INPUT; $MNT, the storage; $BACK, the same files with no delay or from a second client;
$LOCAL, an empty directory on tmpfs; and $SCALE, which divides sizes in a trial run.
"""
import shlex
from dataclasses import dataclass, field

from rig.programs import PROGRAMS

SLOW_WAYS = ("direct", "rsync")  # take minutes


@dataclass(frozen=True)
class Scenario:
    title: str
    table: str
    ways: dict  # canny's comes first
    input: str = "tools"
    storage: str = "slowfs"  # or gluster, disk or slurm
    settings: dict = field(default_factory=dict)
    setup: str = 'mkdir "$BACK/out"'
    check: str = 'diff -r --no-dereference "$INPUT/tree" "$BACK/out"'
    slow_ways: tuple = SLOW_WAYS
    peers: str = ""  # the scenario whose other ways do the same
    max_slowdown: float = 0  # If set, another way is stopped once it takes this many times as long as canny.


RUN = 'canny run --quiet -t "$MNT/out"'
LOCAL_CAPTURE = '--capture=local --scratch "$LOCAL"'
UNZIP = 'unzip -qo "$INPUT/tree.zip" -d "$MNT/out"'
UNZIP_LOCALLY = 'unzip -q "$INPUT/tree.zip" -d "$LOCAL"'
RCLONE = "rclone copy -q --config /dev/null --links --transfers 64 --checkers 64"
EXTRACT = 'canny extract --quiet "$INPUT/tree.zip" -C "$MNT/out"'
COPY = 'canny cp --quiet "$INPUT"/tree/* "$MNT/out"'
UNPACKERS = {"direct": UNZIP,
             "rsync": f'{UNZIP_LOCALLY}; rsync -a "$LOCAL/" "$MNT/out"',
             "rclone": f'{UNZIP_LOCALLY}; {RCLONE} "$LOCAL" "$MNT/out"'}
COPIERS = {"direct": 'cp -a "$INPUT"/tree/* "$MNT/out"',
           "rsync": 'rsync -a "$INPUT/tree/" "$MNT/out"',
           "rclone": f'{RCLONE} "$INPUT/tree" "$MNT/out"'}
FILLED = 'cp -a "$INPUT/tree" "$BACK/out"'
STALE = FILLED + '; find "$BACK/out" -type f -exec truncate -s +1 {} +'
WRITERS = """bash -ec 'mkdir "$MNT/out/tools"
printf "%s\\0" "$INPUT"/tree/tools/* | xargs -0 -P8 -n1 cp -a -t "$MNT/out/tools"'"""
BURSTS = """bash -ec 'for burst in 0 1 2 3; do
    sleep $((1280 / SCALE))e-3
    dd if="$INPUT/tree/file" of="$MNT/out/file" bs=1M count=$((256 / SCALE)) skip=$((burst * 256 / SCALE)) \\
        oflag=append conv=notrunc,fsync status=none
done'"""


def job(command, flags=""):
    return {"canny": f"{RUN} {flags} -- {command}", "direct": command}


def on_tmpfs(command, flags=""):
    return {way: script.replace("$MNT", "$BACK") for way, script in job(command, flags).items()}


def trees(table, prefix="", without=(), **options):
    """The four commands on one tree."""
    def scenario(title, ways, **more):
        return Scenario(title, table, {way: ways[way] for way in ways if way not in without}, **options, **more)
    removers = {"canny": 'canny rm --quiet -r "$MNT/out"', "direct": 'rm -r "$MNT/out"',
                "xargs": 'find "$MNT/out" ! -type d -print0 | xargs -0 -P64 -n50 rm; rm -r "$MNT/out"'}
    return {
        f"{prefix}run": scenario("`canny run -- unzip`", {**job(UNZIP), **UNPACKERS}),
        f"{prefix}extract": scenario("`canny extract`", {"canny": EXTRACT}, peers=f"{prefix}run"),
        f"{prefix}cp": scenario("`canny cp`", {"canny": COPY, **COPIERS}),
        f"{prefix}rm": scenario("`canny rm -r`", removers, setup=FILLED, check='[ -z "$(ls -A "$MNT")" ]')}


def shapes():
    def shape(title, ways, **options):
        return Scenario(title, "shapes", ways, **{"slow_ways": (), **options})
    stream = 'dd if="$INPUT/tree/file" of="$MNT/out/file" bs=1M conv=fsync status=none'
    compare = 'cmp "$INPUT/tree/file" "$MNT/out/file"'
    link = {"input": "large", "settings": {"mbps": 200}}
    return {
        "flat": shape("2,000 files into one existing directory", job('cp -r "$INPUT/tree/." "$MNT/out"'), input="flat"),
        "overwrite": shape("Unzip over an existing `tools/`", {**job(UNZIP), "rclone": UNPACKERS["rclone"]},
                           setup=STALE, slow_ways=["direct"]),
        "writers": shape("Eight `cp -a` at once share out `tools/`", job(WRITERS), slow_ways=["direct"]),
        "stream": shape("1 GiB through 128 MiB of scratch, 200 MB/s", job(stream, "--scratch-limit 128M"), **link),
        "bursts": shape("Four times: compute 1.3 s, write 256 MiB, 200 MB/s", job(BURSTS), **link),
        "read": shape("Read 1 GiB that is in the target, 200 MB/s", job(compare), setup=FILLED, **link),
        "tail": shape("64 files of 12 MiB, every 16th on a 1 MB/s drive",
                      {"canny": COPY, "direct": COPIERS["direct"], "rclone": COPIERS["rclone"]}, input="parts",
                      settings={"mbps": 400, "tail_every": 16}, slow_ways=["direct"]),
        "local": shape("Unzip `tools/` to a local disk, and sync",
                       {**job(UNZIP), "direct": f'{UNZIP}; sync -f "$MNT"'}, storage="disk"),
        "local-files": shape("The same with `--capture=local`, and scratch on tmpfs",
                             {**job(UNZIP, LOCAL_CAPTURE), "direct": f'{UNZIP}; sync -f "$MNT"'}, storage="disk"),
        "fetch": shape("`canny cp` of `tools/` from the slow storage to tmpfs",
                       {"canny": 'canny cp --quiet "$MNT/out" "$LOCAL/x"', "rclone": f'{RCLONE} "$MNT/out" "$LOCAL/x"'},
                       setup=FILLED, check='diff -r --no-dereference "$INPUT/tree" "$LOCAL/x"'),
        "fast-read": shape("Read 1 GiB from a target on tmpfs", on_tmpfs(compare), setup=FILLED, input="large"),
        "fast-write": shape("Write 1 GiB to a target on tmpfs", on_tmpfs(stream), input="large"),
        "slurm": shape("An empty `srun` job",
                       {"canny": 'srun -Q --canny-txn="$MNT/out" true', "direct": "srun -Q true"},
                       input="nothing", storage="slurm", check='[ -z "$(ls -A "$BACK/out")" ]')}


def job_inputs():
    environment = {"input": "environment", "setup": 'mkdir "$BACK/out"; cp -a "$INPUT"/env* "$BACK"', "slow_ways": (),
                   "check": '[ "$(grep -c "^$MNT/env/" "$BACK/out/modules")" = 4 ]'}
    imports = """sh -c '"$MNT/env/bin/python3" -IBc "import numpy, scipy, pandas, os
for module in numpy, scipy, pandas, os: print(module.__file__)" >"$MNT/out/modules"'"""
    stage_in = '--scratch "$LOCAL" --stage-in '
    read = 'cmp "$INPUT/tree/file" "$BACK/out/file"'
    return {
        "import-tree": Scenario("`import numpy, scipy, pandas`, staged in from the directory", "inputs",
                                job(imports, stage_in + '"$MNT/env"'), **environment),
        "import-archive": Scenario("The same, staged in from a `.tar.zst`", "inputs",
                                   {"canny": job(imports, stage_in + '"$MNT/env.tar.zst:$MNT/env"')["canny"]},
                                   peers="import-tree", **environment),
        "input-read": Scenario("Read 1 GiB from a target on tmpfs, with `--input`", "inputs",
                               on_tmpfs(read, '--input "$BACK/out/file"'), setup=FILLED, input="large", slow_ways=())}


def programs():
    def scenario(name, program):
        quoted = shlex.quote(program.run)
        ways = {way: f'cd "$MNT/out"; {script}' for way, script in job(f"bash -euo pipefail -c {quoted}").items()}
        return Scenario(name, "programs", ways, input=name, check=f'cd "$MNT/out"; {program.check}', slow_ways=())
    return {f"program-{name}": scenario(name, program) for name, program in PROGRAMS.items()}


def sweep():
    ways = {"canny": COPY, **{str(count): f"{COPY} --workers {count}" for count in (4, 8, 16, 32, 64, 128)}}
    return {f"workers-{rtt_ms}ms{'-slots' * bool(slots)}":
            Scenario(f"{rtt_ms} ms" + f", {slots} slots" * bool(slots), "workers", ways,
                     settings={"rtt_us": rtt_ms * 1000, "slots": slots}, max_slowdown=2)
            for rtt_ms in (0.2, 2, 10) for slots in (0, 8)}


SCENARIOS = {
    **trees("tools"),
    **trees("linux", "linux-", without=SLOW_WAYS, input="linux"),
    "linux-local": Scenario("`canny run --capture=local -- unzip`", "linux",
                            {"canny": job(UNZIP, LOCAL_CAPTURE)["canny"]}, input="linux", peers="linux-run"),
    **trees("gluster", "gluster-", without=SLOW_WAYS, storage="gluster", settings={"delay_us": 2000}),
    **shapes(), **job_inputs(), **programs(), **sweep()}
