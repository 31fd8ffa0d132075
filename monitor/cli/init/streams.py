"""Groups log files into streams by their names: a log with its rotated files, and a workload with all of its pods."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from monitor.sources.files.names import family, uncompressed

_RANDOM = "[bcdfghjklmnpqrstvwxz2456789]"  # what Kubernetes makes its suffixes of
# What each kind of workload adds to its name to name a pod, and the globs that match just that.
_POD_SUFFIXES = {
    rf"-\d{{8,10}}-{_RANDOM}{{5}}": ["-[0-9]*-?????"],  # a CronJob
    rf"-{_RANDOM}{{6,10}}-{_RANDOM}{{5}}": [f"-{'?' * length}-?????" for length in (10, 9, 8, 7)],  # a Deployment
    rf"-{_RANDOM}{{5}}": ["-?????"],  # a DaemonSet or a Job
    r"-\d+": ["-[0-9]*"],  # a StatefulSet
    "": [""],
}
_POD_LOGS = (
    re.compile(
        r"(?P<root>.*)/(?P<namespace>[a-z0-9-]+)_(?P<pod>[a-z0-9.-]+)_[0-9a-f-]{8,}/(?P<container>[a-z0-9-]+)"
        r"/\d+\.log(?P<rotated>\..+)?"
    ),
    re.compile(
        r"(?P<root>.*)/(?P<pod>[a-z0-9.-]+)_(?P<namespace>[a-z0-9-]+)_(?P<container>[a-z0-9-]+)-[0-9a-f]{64}\.log"
    ),
)
_DOCKER_LOG = re.compile(r"(?P<root>.*)/(?P<id>[0-9a-f]{12,64})/(?P=id)-json\.log(?P<rotated>\..+)?")


@dataclass
class Stream:
    """One stream of the configuration."""

    name: str  # not yet unique
    files: list[str]  # the live ones, as they are now
    input: list[str]
    history: list[str] = field(default_factory=list)
    encoding: str | None = None
    remarks: list[str] = field(default_factory=list)


class _Workload(NamedTuple):
    """One container of a Kubernetes workload, whose pods come and go."""

    root: str
    namespace: str
    name: str
    container: str
    suffix: str  # a key of _POD_SUFFIXES
    is_link: bool  # in /var/log/containers, and not in /var/log/pods

    def pattern(self, suffix: str) -> str:
        root, pod = glob.escape(self.root), self.name + suffix
        if self.is_link:
            return f"{root}/{pod}_{self.namespace}_{self.container}-{'?' * 64}.log"
        return f"{root}/{self.namespace}_{pod}_*/{self.container}/*.log"


def is_of_container(path: str) -> bool:
    """Returns whether Kubernetes or Docker named this file."""
    return any(pattern.fullmatch(path) for pattern in (*_POD_LOGS, _DOCKER_LOG))


def preference(path: str) -> int:
    """Ranks the names of one file, lowest first. /var/log/pods has the workload and the rotated files too."""
    return next((rank for rank, pattern in enumerate(_POD_LOGS) if pattern.fullmatch(path)), len(_POD_LOGS))


def of_containers(paths: list[str]) -> Iterator[Stream]:
    """Yields a stream for each container of each Kubernetes workload, and one for all of Docker's."""
    workloads: dict[_Workload, list[str]] = {}
    dockers: dict[str, list[str]] = {}
    for path in paths:
        if docker := _DOCKER_LOG.fullmatch(path):
            dockers.setdefault(docker["root"], []).append(path)
        else:
            workloads.setdefault(_workload_of(path), []).append(path)
    for workload, files in workloads.items():
        patterns = [workload.pattern("-*" if workload.suffix else "")]
        # `web-*` would also match the pods of `web-api`.
        others = (its[0] for other, its in workloads.items() if other != workload)
        if any(fnmatch.fnmatchcase(other, f"{patterns[0]}*") for other in others):
            patterns = [workload.pattern(suffix) for suffix in _POD_SUFFIXES[workload.suffix]]
        name = "-".join(dict.fromkeys((workload.namespace, workload.name, workload.container)))
        yield _of_globs(name, files, patterns)
    for root, files in dockers.items():
        stream = _of_globs("docker", files, [f"{glob.escape(root)}/*/*-json.log"])
        stream.remarks.append("Docker names its logs by id, so all containers share a stream and new ones join it.")
        yield stream


def _workload_of(path: str) -> _Workload:
    found = _POD_LOGS[preference(path)].fullmatch(path)
    assert found
    suffix, name = next((each, pod[1]) for each in _POD_SUFFIXES if (pod := re.fullmatch(f"(.+){each}", found["pod"])))
    return _Workload(found["root"], found["namespace"], name, found["container"], suffix, found.re is _POD_LOGS[1])


def _of_globs(name: str, files: list[str], patterns: list[str]) -> Stream:
    live = [path for path in files if path.endswith(".log")]
    rotated = [f"{each}.*" for each in patterns if any(fnmatch.fnmatchcase(path, f"{each}.*") for path in files)]
    return Stream(name, live, patterns, rotated)


def of_family(home: str, paths: list[str], root: str) -> Stream | None:
    """Returns the stream for a log and its rotated files, or None if only rotated files are left."""
    name = re.sub(r"[._-]log$|\.(txt|csv|jsonl?)$", "", os.path.relpath(home, root))
    if home in paths:
        return Stream(name, [home], [glob.escape(home)], _globs(home, set(paths) - {home}))
    # Some programs open a new file each day, and have no name for the current one.
    live = [path for path in paths if path == uncompressed(path) and not re.search(r"\.(\d{1,4}|old)$", path)]
    inputs = _globs(home, live)
    return Stream(name, live, inputs, [each for each in _globs(home, paths) if each not in inputs]) if live else None


def _globs(home: str, paths: Iterable[str]) -> list[str]:
    """Returns globs that match these rotated files and those that will follow them, and no other log."""
    by_glob: dict[str, list[str]] = {}
    for path in sorted(paths):
        head, digit, tail = re.split(r"(\d|$)", path[(start := _mark_at(home, path)) :], maxsplit=1)
        ending = "" if path.startswith(home) else os.path.splitext(home)[1]
        ending += ".*" if ending and tail != uncompressed(tail) else ""
        pattern = glob.escape(path[:start] + head) + (f"[0-9]*{ending}" if digit else "")
        by_glob.setdefault(pattern, []).append(path)
    return [
        each
        for pattern, its_paths in by_glob.items()
        for each in ([pattern] if {*map(family, glob.glob(pattern))} == {home} else map(glob.escape, its_paths))
    ]


def _mark_at(home: str, path: str) -> int:
    """Returns where the number or the date begins in a rotated file's name: after the extension, or before it."""
    return len(home) if path.startswith(home) else len(os.path.splitext(home)[0])
