"""The commands, configurations and links in the docs work."""

import contextlib
import json
import os
import re
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest
import yaml

from monitor.config import Config
from monitor.config.file import read_tree
from monitor.config.reading import build
from tests import made_up
from tests.harness import COMMAND, ENV, ROOT, call, free_port, program, results, until
from tests.sources.prometheus.conftest import prometheus  # noqa: F401

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    return [block for page in PAGES for block in re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())]


# Those that need an installed service or a broker are tested with the units and with Kafka.
COMMANDS = dict.fromkeys(
    line.partition("  #")[0].strip()
    for block in blocks("sh")
    for line in block.splitlines()
    if re.search(r"(^|\| |sudo )anomaly-monitor ", line) and not re.search("kafka://|/etc/|check$", line)
)


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """The files that the docs speak of."""
    folder = tmp_path_factory.mktemp("host")
    lines = made_up.shop(14).splitlines(keepends=True)
    (folder / "nginx").mkdir()
    (folder / "nginx/access.log.1").write_text("".join(lines[:15_000]))
    (folder / "nginx/access.log").write_text("".join(lines[15_000:]))
    for seed, name in enumerate(["labelled.csv", "next-week.csv"]):
        (folder / name).write_text(made_up.labelled_rows(seed))
    entries = (
        {"__CURSOR": f"i={n}", "__REALTIME_TIMESTAMP": f"{made_up.MONDAY + n}000000", "MESSAGE": "ok"}
        for n in range(900)
    )
    (folder / "journal").write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    call("fit", "labelled.csv", "--model", "server.model", cwd=folder)
    (folder / "host.yaml").write_text(call("init", folder / "nginx").stdout)
    (folder / "daemon.yaml").write_text("state_dir: state\nstreams: {hosts: {key: host}}\n")
    recent = made_up.minutes(1700, start=int(time.time()) - 1700 * 60, hosts=["web-17"]).replace("io", "disk", 1)
    call("run", "--config", "daemon.yaml", "--listen", f"127.0.0.1:{free_port()}", stdin=recent.encode(), cwd=folder)
    return folder


@pytest.mark.parametrize("line", COMMANDS)
def test_command_runs(host, line, request):
    if "vmstat" in line:
        program("vmstat")
    if "http://prometheus:9090" in line:
        line = line.replace("http://prometheus:9090", request.getfixturevalue("prometheus"))
    if line.startswith("sudo "):  # it speaks to the installed daemon
        line = line.removeprefix("sudo ") + " --config daemon.yaml"
    address = f"127.0.0.1:{free_port()}"
    for there, here in {
        "/var/log/": "",
        "tail -F": "cat",
        "journalctl -f -o json": "cat journal",
        "vmstat 1": "vmstat 1 2",
        "anomaly-monitor init": "anomaly-monitor init nginx",
        "anomaly-monitor run": f"anomaly-monitor run --listen {address}",
    }.items():
        line = line.replace(there, here)
    env = ENV | {"PATH": f"{Path(COMMAND).parent}{os.pathsep}{ENV['PATH']}"}
    endless = line.startswith("anomaly-monitor run")
    how = {"shell": True, "cwd": host, "env": env, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen("exec " * endless + line, text=True, **how) as process:
        try:
            if endless:
                until(lambda: process.poll() is not None or has_read(address), what="the first records")
                process.terminate()
            said = process.communicate(timeout=300)[1]
        finally:
            process.kill()
    assert process.returncode == 0 and "rejected (" not in said, said


def has_read(address):
    """Whether the daemon has read some input, or some of its history."""
    with contextlib.suppress(OSError), urllib.request.urlopen(f"http://{address}/metrics", timeout=20) as response:
        return re.search(rb"(?m)^anomaly_monitor_(records_total|warmup_ratio)\S* [0.]*[1-9]", response.read())


@pytest.mark.parametrize("block", blocks("nginx"), ids=lambda block: block.split()[0])
def test_log_that_nginx_writes_so_has_a_latency_and_an_upstream(tmp_path, block):
    port, log = free_port(), tmp_path / "access.log"
    folders = "".join(f"{kind}_temp_path {tmp_path};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {tmp_path}/pid; events {{}} http {{ {folders}"
        f"{block.replace('/var/log/nginx', str(tmp_path))} server {{ listen 127.0.0.1:{port};"
        f"location / {{ proxy_pass http://127.0.0.1:{port}/app; }}"
        "location /app { access_log off; return 200; } } }"
    )

    def logged():
        with contextlib.suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/", timeout=20):
            return log.read_text()

    with subprocess.Popen([program("nginx"), "-e", "stderr", "-c", tmp_path / "nginx.conf"]) as nginx:
        try:
            until(logged, what="nginx")
        finally:
            nginx.kill()
    fields = results("inspect", "--json", log)[0]["fields"]
    assert fields["upstream"] == f"127.0.0.1:{port}" and fields["request_time"] >= 0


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


def test_readme_lists_every_page():
    listed = set(re.findall(r"\]\(docs/([\w-]+\.md)", PAGES[0].read_text()))
    assert listed == {page.name for page in PAGES[1:]}
