"""The manual against the program. A block marked `sh` is run; tests/fresh-debian runs those that build and install."""
import re
import shlex

import pytest

from support import PROJECT
from support.buckets import ON_ONE_SERVER

PAGES = {path.name: path.read_text() for path in [*PROJECT.glob("README.md"), *sorted(PROJECT.glob("doc/*.md"))]}
BUILDS = re.compile(r"(?m)^(sudo )?(cmake|cpack|scripts/|tests/|examples/quickstart|git clone)")

# What the pages take for granted. `/proj` stands for shared storage.
PROPS = """
mkdir -p proj/old-run; touch proj/old-run/result; echo 1 >input; zip -q dataset.zip input
printf '#!/bin/sh\\necho done >"${CANNY_OUT:-.}/result"\\n' >simulate; chmod +x simulate
"""


def blocks(text, language):
    return [body for tag, body in re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", text) if tag == language]


def script_of(page):
    return "".join(block for block in blocks(PAGES[page], "sh") if not BUILDS.search(block))


@pytest.mark.parametrize("page", [page for page in PAGES if script_of(page) and page != "s3.md"])
def test_the_commands_of_a_page_run(alice, slurm, page):
    script = script_of(page)
    user = alice.on(slurm) if re.search(r"\b(srun|sbatch)\b", script) else alice
    desk = alice.mkdir(alice.cwd / "desk")
    user.sh(PROPS + re.sub(r"(?<![\w/])/proj\b", f"{desk}/proj", script), cwd=desk)


@ON_ONE_SERVER
def test_the_example_for_s3_runs(alice, slurm, s3, s3_login):
    """The test's own server takes the place of the page's endpoint and profile."""
    script = re.sub(r"(?m)^export AWS_.*", "", script_of("s3.md"))
    script = re.sub(r"(?<=s3:)(//)?results", rf"\g<1>{s3.name}", script).replace(" /proj/", " proj/")
    done = alice.on(slurm).sh(PROPS + script, cwd=alice.mkdir(alice.cwd / "desk"))
    assert "good\nbetter\n" in done.stdout
    s3.use_prefix("")
    assert s3.read("run7/result") == b"better\n" and {"run8/result", "old-run/result", "data/input"} <= set(s3.keys())


def test_every_command_that_is_mentioned_parses(alice):
    commands = re.findall(r"(?m)^  (\w+)  ", alice.canny("--help").stdout.partition("Commands:")[2])
    texts = [*PAGES.values(), *(alice.canny(command, "--help").stdout for command in commands)]
    mentions = {mention for text in texts
                for mention in re.findall(r"(?m)(?:`|\$\(|^ *\$? ?)canny ([a-z]+(?: [^`|)#;&\n\\]*)?)", text)}
    assert len(mentions) > 30
    for mention in mentions:
        command, *words = shlex.shlex(mention.partition(" -- ")[0].replace("'", " ").replace('"', " "), posix=True,
                                      punctuation_chars=True)
        if command in commands:
            known = alice.canny(command, "--help").stdout
            assert [word for word in words if re.match(r"--?[a-zA-Z]", word) and word.split("=")[0] not in known] == []
    for page, text in PAGES.items():
        assert set(re.findall(r"`canny ([a-z]+)", text)) <= set(commands), page
    assert [command for command in commands if f"`canny {command}" not in PAGES["commands.md"]] == []


def test_the_settings_page_has_every_setting_and_its_files_load(alice, prefix, site_file):
    sample = (prefix / "share/doc/canny/canny.toml").read_text()
    limits = PAGES["administration.md"].partition("## Site limits")[2].partition("\n## ")[0]
    assert sorted(re.findall(r"(?m)^\| `([a-z-]+)` \|", PAGES["settings.md"] + limits)) == sorted(
        re.findall(r"(?m)^#([a-z-]+) =", sample))
    for text in PAGES.values():
        for block in blocks(text, "toml"):
            site_file.write_text(block)
            alice.canny("status")


def test_the_json_page_has_every_member(alice, target):
    def members(value):
        children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
        return set(value if isinstance(value, dict) else []).union(*map(members, children))
    receipt = alice.job(target, "echo 1 >f", "--hold", "--json").json()
    documents = [receipt, *(alice.canny(*words, "--json", cwd=target).json()
                            for words in (["show", receipt["id"]], ["status"], ["recover"], ["doctor"]))]
    assert [name for name in members(documents) if f"`{name}`" not in PAGES["json.md"]] == []


def test_the_troubleshooting_page_quotes_real_messages():
    sources = b"".join(path.read_bytes() for directory in ("cli", "job", "spank-plugin", "stagers", "txn")
                       for path in (PROJECT / directory).rglob("*.[ch]pp"))
    programs = re.sub(rb'"\s+"', b"", sources)
    messages = re.findall(r"(?m)^\| `([^`]+)` \|", PAGES["troubleshooting.md"])
    assert len(messages) > 20
    for message in messages:
        assert [part for part in message.split("…") if part.strip().encode() not in programs] == [], message


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    directory = PROJECT if page == "README.md" else PROJECT / "doc"
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        assert (directory / (path or page)).exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", (directory / (path or page)).read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
