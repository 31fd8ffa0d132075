"""The product works when installed away from the checkout."""

import json
import os
import subprocess
import sys
import sysconfig

import pytest

from tests.harness import ROOT, program


def run(*words, **more):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=600, **more)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_demo_finds_its_three_faults(tmp_path, origin):
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
        [package] = tmp_path.glob("*.whl")
    else:
        program("git")
        if not (ROOT / ".git").exists():
            pytest.skip("this is not a git checkout")
        package = f"git+{ROOT.as_uri()}"
    site = tmp_path / "site"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, package)
    # The libraries are borrowed from this environment, but the product is the installed one.
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(site), sysconfig.get_path("purelib")])}
    where = run(sys.executable, "-c", "import monitor; print(monitor.__file__)", env=env, cwd=tmp_path)
    assert where.stdout.startswith(str(site))
    assert list(site.glob("monitor/web/**/*.html"))

    done = run(site / "bin/anomaly-monitor", "demo", env=env, cwd=tmp_path)
    opened = [incident for incident in map(json.loads, done.stdout.splitlines()) if incident["end"] is None]
    places = {each["group"]: [place["value"] for place in each["where"][:1]] for each in opened}
    assert list(places.values()) == [["10.0.0.12:8080"], [], ["/api/payments"]]
    assert "anomaly_monitor_incident_open{" in done.stderr
