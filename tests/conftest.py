import os

import pytest
from hypothesis import settings

# Tests run side by side, so each keeps to one core, as the command does.
for pool in "POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS":
    os.environ.setdefault(pool, "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"NO_SKIPS is set, and this test was skipped: {report.longrepr}"
    return report
