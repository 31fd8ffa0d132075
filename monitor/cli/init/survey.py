"""Walks directories for text logs, and keeps the reason for each file that it passes over."""

import codecs
import mmap
import os
import pwd
import re
import shutil
import stat
from collections import Counter
from collections.abc import Iterator, Sequence
from grp import getgrall
from pathlib import Path

from monitor.cli.init import streams
from monitor.cli.init.streams import Stream
from monitor.core.errors import Misuse
from monitor.sources.files.names import family, uncompressed
from monitor.sources.lines import is_binary
from monitor.sources.source import JOURNAL

LOGS = "/var/log"
DOCKER = "/var/lib/docker/containers"
JOURNALS = ("/var/log/journal", "/run/log/journal")
SERVICE_USER, SERVICE_GROUPS = "anomaly-monitor", ("adm", "systemd-journal")
FILES, STREAMS = 100_000, 1_000

_BY_NAME = {
    "binary": r"[bw]tmp|lastlog|faillog|tallylog|sar?\d+|.*\.(journal~?|db|sqlite3?|zip|tar|tgz)",
    "not a log": r"README.*|LICENSE|hostname|hosts|config\.v2\.json|hostconfig\.json"
    r"|.*\.(conf|cfg|ini|ya?ml|toml|xml|html|md|pid|lock|pos|hash|pem|key|sh|py|js|prom)",
    "our own": r"anomaly-monitor.*",
}
# Under /var/log. Each of these would page at every upgrade or reboot.
_OCCASIONAL = re.compile(
    r"(apt|installer|unattended-upgrades|dist-upgrade|anaconda)/.*|dmesg"
    r"|(dpkg|alternatives|fontconfig|bootstrap|boot|cloud-init.*|dnf.*|yum|hawkey|pacman|Xorg.*)\.log"
)
# What a syslog daemon writes under /var/log. The first two get all that the rest do, but for authentication.
_SYSLOGS = ("syslog", "messages")
_SYSLOG_PARTS = re.compile(r"messages|debug|cron|maillog|(kern|daemon|user|cron|lpr|ufw|mail)\.(log|info|warn|err)")
_FROM_JOURNAL = re.compile(rf"syslog|auth\.log|secure|{_SYSLOG_PARTS.pattern}")
_HEAD_BYTES = 4096


class Survey:
    """The streams for the logs in some directories, or for the whole host if none is given."""

    def __init__(self, directories: Sequence[str]) -> None:
        self.roots = [os.path.abspath(each) for each in directories] or [LOGS, *filter(os.path.isdir, [DOCKER])]
        self.streams: list[Stream] = []
        self.left_out: dict[str, list[str]] = {}  # the paths, by reason
        self.warnings: list[str] = []
        self._encodings: dict[str, str] = {}
        self._has_journal = not directories and self._find_journal()
        self._group(self._text_files())
        if len(self.streams) > STREAMS:
            raise Misuse(
                f"There are {len(self.streams):,} logs, and init takes {STREAMS:,}. "
                "Name fewer directories, or write one stream whose input is a glob."
            )
        self._check_service_access()

    def named_streams(self) -> dict[str, Stream]:
        """Returns the streams under names that are distinct, and fit for a label and a URL."""
        named: dict[str, Stream] = {}
        for stream in self.streams:
            words = re.findall(r"[a-z0-9]+", stream.name.lower()) or ["log"]
            name = first = "-".join(word for place, word in enumerate(words) if [word] != words[place - 1 : place])[:60]
            for number in range(2, len(named) + 2):
                name = f"{first}-{number}" if name in named else name
            named[name] = stream
        return named

    def _leave(self, why: str, *paths: str) -> None:
        self.left_out.setdefault(why, []).extend(paths)

    def _unreadable(self, error: OSError) -> None:
        self._leave(f"cannot be read ({error.strerror})", error.filename)
        remedy = " Run init as root, or in the group adm." if isinstance(error, PermissionError) else ""
        self.warnings.append(f"{error.filename} cannot be read: {error.strerror}. It is left out.{remedy}")

    def _find_journal(self) -> bool:
        files = [str(path) for folder in JOURNALS for path in Path(folder).glob("*/system.journal")]
        if not (files and shutil.which("journalctl")):
            return False
        if not any(os.access(path, os.R_OK) for path in files):
            self._unreadable(PermissionError(0, "Permission denied", files[0]))
            return False
        self.streams.append(Stream("journal", [], [JOURNAL]))
        return True

    def _walk(self) -> Iterator[tuple[str, str]]:
        """Yields each file that is not hidden, with the root that it is under."""
        seen = set()
        for root in self.roots:
            for folder, folders, names in os.walk(root, onerror=self._unreadable, followlinks=True):
                if (real := os.path.realpath(folder)) in seen or (self._has_journal and folder in JOURNALS):
                    folders.clear()
                    continue
                seen.add(real)
                visible = (name for name in folders if not name.startswith("."))
                folders[:] = sorted(visible, key=lambda name: (os.path.islink(os.path.join(folder, name)), name))
                yield from ((os.path.join(folder, name), root) for name in names if not name.startswith("."))

    def _text_files(self) -> dict[str, str]:
        """Returns one path for each file that may be a log, with the root that it is under."""
        roots = {}
        for path, root in self._walk():
            roots[path] = root
            if len(roots) > FILES:
                raise Misuse(f"{root} holds more than {FILES:,} files. Name the directories that hold your logs.")
        kept: dict[tuple[int, int], str] = {}
        for path in sorted(roots, key=lambda path: (streams.preference(path), os.path.islink(path), path)):
            try:
                status = os.stat(path)
                if (inode := (status.st_dev, status.st_ino)) in kept:
                    self._leave("another name for a file that is read", path)
                elif why := self._why_not(path, status):
                    self._leave(why, path)
                else:
                    kept[inode] = path
            except OSError as error:
                self._unreadable(error)
        return {path: roots[path] for path in sorted(kept.values())}

    def _why_not(self, path: str, status: os.stat_result) -> str | None:
        home = family(path)
        if not stat.S_ISREG(status.st_mode):
            return "not a plain file"
        if not path.isprintable():
            return "its name is not plain text"
        if why := next((why for why, names in _BY_NAME.items() if re.fullmatch(names, os.path.basename(home))), None):
            return why
        if _OCCASIONAL.fullmatch(os.path.relpath(home, LOGS)):
            return "written only at an install or a boot"
        if self._has_journal and _FROM_JOURNAL.fullmatch(os.path.relpath(home, LOGS)):
            return "its lines are in the journal"
        with open(path, "rb") as file:
            head = file.read(_HEAD_BYTES)
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            self._encodings[path] = "utf-16"
        elif path == uncompressed(path) and is_binary(head):
            return "binary"
        return None

    def _group(self, roots: dict[str, str]) -> None:
        families: dict[str, list[str]] = {}
        for path in roots:
            if not streams.is_of_container(path):
                families.setdefault(family(path), []).append(path)
        for home, paths in families.items():
            stream = streams.of_family(home, paths, roots[paths[0]])
            if whole := _syslog_that_repeats(home, families):
                self._leave(f"its lines are in {whole}", *paths)
            elif stream is None:
                self._leave("only rotated files are left", *paths)
            else:
                stream.encoding = self._encodings.get(stream.files[-1])
                self.streams.append(stream)
        self.streams += streams.of_containers(list(filter(streams.is_of_container, roots)))

    def _check_service_access(self) -> None:
        """Warns of the files that the installed service may not read, which root can."""
        try:
            user = pwd.getpwnam(SERVICE_USER)
        except KeyError:
            return
        joined = (group for group in getgrall() if group.gr_name in SERVICE_GROUPS or SERVICE_USER in group.gr_mem)
        groups = {user.pw_gid, *(group.gr_gid for group in joined)}
        barred: Counter[str] = Counter()
        for stream in self.streams:
            if bar := next(filter(None, (_bar(path, user.pw_uid, groups) for path in stream.files)), None):
                stream.remarks.append(f"The service's user may not read {bar}: see docs/install.md.")
                barred[bar] += 1
        self.warnings += [
            f"The service's user may not read {bar}. Give it access as docs/install.md says, or remove the stream."
            for bar in barred
        ]


def _bar(path: str, user: int, groups: set[int]) -> str | None:
    """Returns the first directory or file on the way to a file whose mode keeps this user out."""
    real = Path(os.path.realpath(path))
    for step in (*reversed(real.parents), real):
        try:
            status = step.stat()
        except OSError:  # it has just been rotated away
            return None
        shift = 6 if status.st_uid == user else 3 if status.st_gid in groups else 0
        if not status.st_mode >> shift & (os.R_OK if step == real else os.X_OK):
            return str(step)
    return None


def _syslog_that_repeats(home: str, families: dict[str, list[str]]) -> str | None:
    """Returns the syslog beside a file such as kern.log, if it also holds that file's last line."""
    folder, name = os.path.split(home)
    whole = next((path for each in _SYSLOGS if (path := os.path.join(folder, each)) in families), None)
    if whole in (None, home) or not _SYSLOG_PARTS.fullmatch(name) or home not in families[home]:
        return None
    assert whole
    with open(home, "rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - _HEAD_BYTES))
        line = file.read(_HEAD_BYTES).rstrip().rpartition(b"\n")[2]
    for path in families[whole]:
        if line and path == uncompressed(path) and os.path.getsize(path):
            with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
                if text.rfind(line) >= 0:
                    return whole
    return None if line else whole
