"""Writes stored figures into performance.md, between <!-- bench:NAME --> and <!-- end --> lines."""
import contextlib
import json
import re

from . import chart
from .scenarios import SCENARIOS

FORMAT_VERSION = 1
HEADINGS = {"direct": "Directly", "xargs": "`xargs -P64 rm`"}
CHART_BARS = [("run", "direct", "unzip"), ("run", "rsync", "unzip to tmpfs, rsync"),
              ("run", "rclone", "unzip to tmpfs, rclone"), ("run", "canny", "canny run -- unzip"),
              ("extract", "canny", "canny extract")]
CHART_TITLES = {"linux-": "Unpacking Linux 6.1 onto simulated NFS (2 ms round trip)",
                "": "Unpacking Linux 6.1's tools/ onto simulated NFS (2 ms round trip)"}


def duration(figure):
    if figure is None:
        return ""
    seconds = figure["seconds"]
    if seconds is None:
        return "gave up"
    return f"{seconds:,.{2 if seconds < 10 else 1 if seconds < 100 else 0}f} s"


def speed_up(figures):
    """Over the fastest other way."""
    others = [figure["seconds"] for way, figure in figures.items() if way != "canny" and figure["seconds"]]
    return f"{min(others) / figures['canny']['seconds']:.2f}×" if others and "canny" in figures else "-"


def peak(figures):
    return f"{figures['canny']['peak_mb']} MB" if "canny" in figures else "-"


def markdown(lines):
    return "\n".join("| " + " | ".join(cells) + " |" for cells in lines)


def table(name, results):
    scenarios = {key: scenario for key, scenario in SCENARIOS.items() if scenario.table == name and key in results}
    rows = {scenario.title: {**results.get(scenario.peers, {}), **results[key]} for key, scenario in scenarios.items()}
    if not rows:
        return "Not measured."
    ways = list(dict.fromkeys(way for scenario in scenarios.values() for way in scenario.ways))
    headings = {**HEADINGS, "canny": "auto"} if name == "workers" else HEADINGS
    summaries = {"Speed-up": speed_up, **({"Peak memory": peak} if name in ("linux", "tools") else {})}
    lines = [["", *(headings.get(way, way) for way in ways), *summaries],
             ["---", *["--:"] * (len(ways) + len(summaries))]]
    lines += [[title, *(duration(figures.get(way)) for way in ways), *(each(figures) for each in summaries.values())]
              for title, figures in rows.items()]
    return markdown(lines)


def nfs_tables(figures):
    if not figures:
        return "Not measured."
    requests = [["Requests for each file", "New", "Overwritten"], ["---", "--:", "--:"]]
    requests += [[title, *(f"{count:.1f}" for count in counts)] for title, counts in figures["requests"].items()]
    heading = f"{figures['flat_files']:,} files in one directory, {figures['round_trip_ms']} ms round trip"
    times = [[heading, "canny", "Other tool", "Speed-up"], ["---", "--:", "--:", "--:"]]
    times += [[title, f"{ours:.1f} s", f"{theirs:.1f} s", f"{theirs / ours:.2f}×"]
              for title, (ours, theirs) in figures["flat_seconds"].items()]
    return f"{markdown(requests)}\n\nAn empty job makes {figures['empty_job']} requests.\n\n{markdown(times)}"


def s3_table(results):
    if not results:
        return "Not measured."
    ways = ["canny", "s5cmd", "rclone"]
    lines = [["", "Server", *ways, "Speed-up"], ["---", "---", *["--:"] * (len(ways) + 1)]]
    lines += [[title, server, *(duration(figures.get(way)) for way in ways), speed_up(figures)]
              for title, servers in results.items() for server, figures in servers.items()]
    return markdown(lines)


def hedging(results):
    shares = {key: figures["canny"]["hedged"] for key, figures in results.items()
              if "hedged" in figures.get("canny", {})}
    healthy = [share for key, share in shares.items() if "tail_every" not in SCENARIOS[key].settings]
    return (f"On the healthy targets of this page, hedging sent at most {max(healthy, default=0):.1%} of a run's bytes "
            f"twice. On the target with slow drives, it sent {shares.get('tail', 0):.1%} twice.")


def draw_chart(path, results):
    """Of the largest tree that was measured."""
    for prefix, title in CHART_TITLES.items():
        bars = [chart.Bar(label, figure["seconds"], duration(figure), way == "canny")
                for name, way, label in CHART_BARS if (figure := results.get(prefix + name, {}).get(way))]
        if bars:
            path.write_text(chart.draw(title, bars))
            return


def redraw(directory, stored):
    def fill(match):
        sentences = {"machine": f"Measured on {stored['machine']}.", "hedging": hedging(stored["scenarios"]),
                     "nfs": nfs_tables(stored.get("nfs")), "s3": s3_table(stored.get("s3"))}
        text = sentences.get(match[1]) or table(match[1], stored["scenarios"])
        return f"<!-- bench:{match[1]} -->\n{text}\n<!-- end -->"
    path = directory / "performance.md"
    path.write_text(re.sub(r"<!-- bench:(\w+) -->.*?<!-- end -->", fill, path.read_text(), flags=re.DOTALL))
    draw_chart(directory / "performance.svg", stored["scenarios"])


@contextlib.contextmanager
def stored_figures(directory):
    """Gives the contents of performance.json. Afterwards it stores the caller's changes, and redraws the page."""
    path = directory / "performance.json"
    stored = json.loads(path.read_text()) if path.exists() else {"version": FORMAT_VERSION, "scenarios": {}}
    yield stored
    path.write_text(json.dumps(stored, indent=1) + "\n")
    redraw(directory, stored)
