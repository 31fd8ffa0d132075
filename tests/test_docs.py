"""The commands, configurations and links in the docs work."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from monitor.config import Config
from monitor.config.file import read_tree
from monitor.config.reading import build
from tests import made_up
from tests.harness import COMMAND, ENV, ROOT, call, free_port, program

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    return [block for page in PAGES for block in re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())]


# Those that need an installed service or a broker are tested with the units and with Kafka.
COMMANDS = [
    line
    for block in blocks("sh")
    for line in block.splitlines()
    if re.search(r"(^|\| )anomaly-monitor ", line) and not re.search("kafka://|http://|/etc/|check$", line)
]


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """The files that the docs speak of."""
    folder = tmp_path_factory.mktemp("host")
    lines = made_up.shop(14).splitlines(keepends=True)
    (folder / "access.log.1").write_text("".join(lines[:15_000]))
    (folder / "access.log").write_text("".join(lines[15_000:]))
    for seed, name in enumerate(["labelled.csv", "next-week.csv"]):
        (folder / name).write_text(made_up.labelled_rows(seed))
    entries = (
        {"__CURSOR": f"i={n}", "__REALTIME_TIMESTAMP": f"{made_up.MONDAY + n}000000", "MESSAGE": "ok"}
        for n in range(900)
    )
    (folder / "journal").write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    call("fit", "labelled.csv", "--model", "server.model", cwd=folder)
    return folder


@pytest.mark.parametrize("line", COMMANDS)
def test_command_runs(host, line):
    if "vmstat" in line:
        program("vmstat")
    # What would go on for ever is given an end.
    for endless, ending in {
        "/var/log/nginx/": "",
        "tail -F": "cat",
        "journalctl -f -o json": "cat journal",
        "vmstat 1": "vmstat 1 2",
        "run access.log": "run - <access.log",
        "anomaly-monitor run": f"anomaly-monitor run --listen 127.0.0.1:{free_port()}",
    }.items():
        line = line.replace(endless, ending)
    env = ENV | {"PATH": f"{Path(COMMAND).parent}{os.pathsep}{ENV['PATH']}"}
    done = subprocess.run(line, shell=True, cwd=host, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and "rejected (" not in done.stderr, done.stderr


@pytest.mark.parametrize("block", blocks("yaml"), ids=lambda block: block.split("\n")[0])
def test_configuration_is_valid(tmp_path, block):
    tree = yaml.safe_load(block)
    whole = tree if tree.keys() <= set(Config.__struct_fields__) else {"streams": {"shown": tree}}
    (path := tmp_path / "config.yaml").write_text(yaml.safe_dump(whole))
    if "kafka://" in block:  # `check` would want its secrets
        assert build(Config, read_tree(path)).streams
    else:
        assert "is valid" in call("check", "--config", path, "--state-dir", tmp_path).stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], anchor
