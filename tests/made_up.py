"""Seeded input for tests of the whole product."""

import numpy as np

from monitor.cli.story import access_log
from monitor.core.time import HOUR

MONDAY = 1767571200  # 2026-01-05T00:00:00Z


def rows(count, seed=0, faults=(), header=True):
    """Independent rows. At each index in `faults`, cpu is far too high."""
    x = np.random.default_rng(seed).normal([30, 500, 8], [3, 40, 1], (count, 3))
    x[list(faults), 0] = 99
    return "cpu,requests,io\n" * header + "".join(f"{a:.3f},{b:.3f},{c:.3f}\n" for a, b, c in x)


def minutes(count, seed=0, faults=(), start=MONDAY, hosts=None):
    """A series with a daily rhythm. From each minute in `faults`, cpu is far too high for five minutes."""
    rng = np.random.default_rng(seed)
    lines = ["time,host,cpu,requests,io\n"]
    for minute in range(count):
        load = 2 - np.cos(2 * np.pi * minute / 1440)
        for host in hosts or ["a"]:
            cpu, requests, io = load * np.array([10, 200, 4]) * rng.normal(1, 0.03, 3)
            cpu += 60 * any(0 <= minute - fault < 5 for fault in faults)
            lines.append(f"{np.datetime64(start + 60 * minute, 's')}Z,{host},{cpu:.2f},{requests:.1f},{io:.2f}\n")
    return "".join(lines)


def shop(hours):
    """The demo's access log, which has three faults in its last ten hours."""
    end = MONDAY + hours * HOUR
    return access_log(MONDAY, end, end).decode()


def service(count, seed=0):
    """A text log with a line every other second, and now and then a stack trace."""
    rng = np.random.default_rng(seed)
    kinds = [
        "INFO served order {} in 12 ms",
        "INFO cache hit for item {}",
        "WARN retrying payment {}",
        "ERROR lost order {}\njava.io.IOException: broken\n\tat shop.Orders.save(Orders.java:41)",
    ]
    chosen = rng.choice(4, count, p=[0.6, 0.35, 0.04, 0.01])
    chosen[count * 9 // 10 :][:150] = 3
    stamps = np.datetime64(MONDAY, "s") + 2 * np.arange(count)
    return "".join(
        f"{stamp}Z {kinds[kind].format(rng.integers(10**6))}\n" for stamp, kind in zip(stamps, chosen, strict=True)
    )


def requests(count, faults=()):
    """A text log with three lines for each request id. Those in `faults` end in retries and an error."""
    usual, broken = (
        ["INFO accepted", "INFO queried the stock", "INFO answered"],
        ["WARN timed out"] * 4 + ["ERROR gave up"],
    )
    return "".join(
        f"{np.datetime64(MONDAY + 10 * number + step, 's')}Z {text} for req-{number}\n"
        for number in range(count)
        for step, text in enumerate(usual[:2] + broken if number in faults else usual)
    )


def labelled_rows(seed=1):
    """Every tenth row is a fault, and is labelled so."""
    header, *lines = rows(400, seed, faults=range(0, 400, 10)).splitlines()
    return "".join([f"{header},label\n", *(f"{line},{int(n % 10 == 0)}\n" for n, line in enumerate(lines))])
