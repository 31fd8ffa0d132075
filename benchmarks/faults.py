"""Labelled faults of KPIs, of services and of a cloud's logs, through the installed command.

    python -m benchmarks.faults DATA [aiops] [microsoft] [nezha] [petshop] [openstack]

Each folder in DATA has an index.json. It gives the `step` and the `grace` in seconds, the `key` if there is one,
`log` if the files are logs, and the `streams`. A stream has its `file`, its `history`, the times `from` and `to` that
are judged, its `faults` (`start`, `end` and perhaps the `cause`), and spans that are `unjudged`.
"""

import json
from collections import Counter

from benchmarks.driver import main, printed
from benchmarks.markdown import table
from benchmarks.series import seconds


def tally(folder, index, stream):
    """An event is one page, however many incidents it has."""
    settings = [f"key={index['key']}"] if index.get("key") else []
    settings += [f"history={folder / stream['history']}"] if stream["history"] else []
    step = stream.get("step", index["step"])
    lead = step - 1 if index.get("log") else 0  # a window has the time of its start
    incidents = printed("score", folder / stream["file"], "--incidents", settings=settings)
    incidents.sort(key=lambda each: -each["score"])

    def opened(start, end):
        return [each for each in incidents if start - lead <= seconds(each["start"]) <= min(end, stream["to"])]

    def reports(span):
        return opened(max(span["start"], stream["from"]), span["end"] + max(index["grace"], step))

    explained = [each for span in stream["faults"] + stream["unjudged"] for each in reports(span)]
    counts = Counter(
        false=len({each["group"] for each in opened(stream["from"], stream["to"]) if each not in explained})
    )
    for fault in stream["faults"]:
        places = dict.fromkeys(place["value"] for each in reports(fault) for place in each["where"])
        named = ["cause" in fault and place.startswith(fault["cause"]) for place in places]
        counts.update(faults=1, caught=bool(reports(fault)), first=any(named[:1]), three=any(named[:3]))
    return counts


def case(name):
    def run(data, _):
        index = json.loads((data / name / "index.json").read_text())
        total = sum((tally(data / name, index, stream) for stream in index["streams"]), Counter())
        f1 = 2 * total["caught"] / (total["faults"] + total["caught"] + total["false"])
        cells = [total[each] for each in ("faults", "caught", "false", "first", "three")]
        table(name, ("Faults", "Caught", "False pages", "Cause first", "In three", "Incident F1"), [[*cells, f1]])

    run.__name__ = name
    return run


if __name__ == "__main__":
    main(__doc__, *map(case, ("aiops", "microsoft", "nezha", "petshop", "openstack")))
