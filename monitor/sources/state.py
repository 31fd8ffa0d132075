"""Where each kind of input resumes. It is stored with a stream's checkpoint, and holds no log text."""

from msgspec import Struct


class LinePosition(Struct):
    """How far the cutting of one origin into lines has come."""

    encoding: str
    count: int = 0  # the lines handed out
    newline: str = "\n"
    skipping: bool = False  # inside a line that was too long


class FilePosition(Struct, kw_only=True):
    """Our place in one file, and the checksums by which the file is known under any name."""

    origin: str
    source: str
    lines: LinePosition
    spec: str = ""  # the input that led to it
    home: str = ""  # the real path that it was written under
    path: str = ""  # where it was last seen
    inode: tuple[int, int] = (0, 0)  # the device, and the number on it
    offset: int = 0
    head_size: int = 0
    head: int = 0  # CRC-32 of the first `head_size` bytes
    tail: int = 0  # CRC-32 of the 4 KiB before the offset
    owed: int = 0  # bytes known to lie past the offset
    modified: float = 0.0  # of the file, at the last read
    ended: bool = False  # its last chunk has been handed out


class PipePosition(Struct, frozen=True, kw_only=True):
    """A pipe cannot be read again, but its line numbers go on if it outlives the daemon."""

    inode: int | None
    lines: int
    skipping: bool = False


class JournalPosition(Struct, frozen=True, kw_only=True):
    """The last entry that was read of one `journal://` input."""

    cursor: str | None  # None: not known yet. Empty: the journal was empty, so all of it is new.
    lines: int


class KafkaPosition(Struct, frozen=True, kw_only=True):
    """The next message to read in one partition."""

    offset: int
    lines: int


class PrometheusPosition(Struct, frozen=True, kw_only=True):
    """The last step that was read from a Prometheus server."""

    time: float
    lines: int = 0  # the records handed out


class SourcePosition(Struct, frozen=True, kw_only=True):
    """Where one shard resumes. Each kind of source fills its own fields, and the defaults mean a first start."""

    files: list[FilePosition] = []
    followed_since: dict[str, float] = {}  # by input: files that were rotated before then are not read
    files_opened: int = 0  # numbers the origins
    archives: dict[str, str] = {}  # by the path of a log: the other directory that it is rotated into
    pipes: dict[str, PipePosition] = {}  # by input, or by path
    journals: dict[str, JournalPosition] = {}  # by input, and for a directory also by input and writer
    kafka: KafkaPosition | None = None
    prometheus: PrometheusPosition | None = None
