"""Running totals by file, and the waste that they show: failed look-ups, repeated ones, and tiny reads and writes."""

from collections.abc import Iterable, Iterator, Sequence

from c2sys.report.model import Caveat, FileRow, Finding
from c2sys.report.sums import add_counts, commonest_first
from c2sys.report.table import CAPS, ROOM, Table
from c2sys.report.warnings import Code

FAILED_LOOKUPS, REPEATED, SMALL_READS, SMALL_WRITES = "failed-lookups", "repeated", "small-reads", "small-writes"
KINDS = (FAILED_LOOKUPS, REPEATED, SMALL_READS, SMALL_WRITES)
FEWEST_SYSCALLS, FEWEST_REPEATS, SMALL_BELOW = 10, 3, 64
MOSTLY_FROM = "mostly from"

_MOST_SUSPECTS = 10_000
_MOST_EXAMPLES = 8
# How much of a call path a message shows: frames, and characters.
_FEWEST_FRAMES, _MOST_FRAMES, _LONG_PATH = 3, 5, 160

# A file, and the call path that touched it.
Example = tuple[str, tuple[str, ...]]
# A kind of finding, and the file or the call path that it is about.
Subject = tuple[str, str | tuple[str, ...]]


class Suspect:
    """Syscalls that will be a finding if there are enough of them."""

    __slots__ = ("bytes", "count", "examples")

    def __init__(self) -> None:
        self.count = self.bytes = 0
        self.examples: dict[Example, int] = {}

    @property
    def weight(self) -> tuple[int, int]:
        return self.count, 0

    def add(self, example: Example, count: int, moved: int = 0) -> None:
        """A new example takes over the count of the rarest, so one that is common stays however late it comes."""
        self.count += count
        self.bytes += moved
        if example not in self.examples and len(self.examples) >= _MOST_EXAMPLES:
            count += self.examples.pop(min(self.examples, key=self.examples.__getitem__))
        self.examples[example] = self.examples.get(example, 0) + count

    def absorb(self, other: "Suspect") -> None:
        self.bytes += other.bytes
        for example, count in other.examples.items():
            self.add(example, count)


class Findings:
    """The suspects of one call, of all the calls of a function, or of a survey."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._suspects: Table[Subject, Suspect] = Table(_MOST_SUSPECTS, Suspect, room)
        # The look-ups that succeeded, by process and path. Few of them will turn out to be repeated.
        self._lookups: Table[tuple[int, str], Suspect] = Table(_MOST_SUSPECTS, Suspect, room)
        self._unlisted = 0

    def add(self, kind: str, example: Example, count: int, moved: int = 0) -> None:
        self._suspects.row((kind, example[kind == FAILED_LOOKUPS])).add(example, count, moved)

    def add_lookup(self, pid: int, example: Example, count: int) -> None:
        self._lookups.row((pid, example[0])).add(example, count)

    def absorb(self, call: "Findings") -> None:
        """Add those of a call that has ended."""
        self._suspects.absorb(call._suspects)
        self._suspects.has_dropped |= call._lookups.has_dropped
        for key, suspect in call._lookups.rows.items():
            if suspect.count >= FEWEST_REPEATS:
                self._suspects.row((REPEATED, key[1])).absorb(suspect)

    def absorb_rows(self, rows: Iterable[Finding]) -> None:
        for row in rows:
            if row.kind in KINDS and row.path is not None and row.frames is not None:
                self.add(row.kind, (row.path, tuple(row.frames)), row.count, row.bytes)
            else:
                self._unlisted += row.count

    def _found(self) -> Table[Subject, Suspect]:
        whole = Findings(self._room)
        whole.absorb(self)
        found: Table[Subject, Suspect] = Table(CAPS["findings"], Suspect, room=_MOST_SUSPECTS)
        for subject, suspect in whole._suspects.rows.items():
            if suspect.count >= FEWEST_SYSCALLS and suspect.bytes < SMALL_BELOW * suspect.count:
                found.rows[subject] = suspect
        if self._unlisted:
            found.row(None).add(("", ()), self._unlisted)
        return found

    def caveats(self, owner: str, function: str | None) -> Iterator[Caveat]:
        yield from self._found().caveats(owner, "findings", function)
        if self._suspects.has_dropped or self._lookups.has_dropped:
            message = f"{owner} touched too many files to remember them all, so its findings may count too few syscalls"
            yield Caveat(Code.CAPPED.value, message, function)

    def finish(self) -> list[Finding]:
        return [_finding(subject and subject[0], suspect) for subject, suspect in self._found().ranked()]


# For one file, and for several.
_SENTENCES = {
    FAILED_LOOKUPS: ("{count} look-ups found no file, such as {path}",) * 2,
    REPEATED: (
        "{path} was opened or examined again and again, {count} times",
        "{files} paths, such as {path}, were opened or examined again and again, {count} times",
    ),
    SMALL_READS: (
        "{count} reads of {path} got {mean} each",
        "{count} reads of {files} files, such as {path}, got {mean} each",
    ),
    SMALL_WRITES: (
        "{count} writes to {path} carried {mean} each",
        "{count} writes to {files} files, such as {path}, carried {mean} each",
    ),
}


def what_happened(kind: str, count: int, moved: int, path: str, files: int = 1) -> str:
    mean = f"{moved / count:.1f}".removesuffix(".0")
    sentence = _SENTENCES[kind][files > 1]
    return sentence.format(count=count, path=path, files=files, mean=f"{mean} byte{'s' * (mean != '1')}")


def call_path(frames: Sequence[str], is_whole: bool = True) -> str:
    """Show the innermost frames, and fewer of them if their names are long."""
    shown = list(frames if len(frames) <= _MOST_FRAMES + 1 else frames[-_MOST_FRAMES:])
    while len(shown) > _FEWEST_FRAMES and len(" > ".join(shown)) > _LONG_PATH:
        del shown[0]
    return " > ".join(shown if is_whole and len(shown) == len(frames) else ["...", *shown])


def _finding(kind: str | None, suspect: Suspect) -> Finding:
    if kind is None:
        return Finding(None, suspect.count, None, None, f"{suspect.count} syscalls are in smaller findings", other=True)
    path, frames = max(sorted(suspect.examples), key=suspect.examples.__getitem__)
    source = MOSTLY_FROM if len({each for _, each in suspect.examples}) > 1 else "from"
    message = f"{what_happened(kind, suspect.count, suspect.bytes, path)}, {source} {call_path(frames)}"
    return Finding(kind, suspect.count, path, list(frames), message, suspect.bytes)


class FileSums:
    """What was done to one file."""

    __slots__ = ("bytes_read", "bytes_written", "endpoint", "errnos", "listener", "syscalls", "time_ns")

    def __init__(self) -> None:
        self.syscalls: dict[str, int] = {}
        self.errnos: dict[str, int] = {}
        self.bytes_read = self.bytes_written = self.time_ns = 0
        self.endpoint: str | None = None
        self.listener: str | None = None

    @property
    def weight(self) -> tuple[int, int]:
        return sum(self.syscalls.values()), self.bytes_read + self.bytes_written

    def absorb(self, other: "FileSums | FileRow") -> None:
        add_counts(self.syscalls, other.syscalls)
        add_counts(self.errnos, other.errnos)
        self.bytes_read += other.bytes_read
        self.bytes_written += other.bytes_written
        self.time_ns += other.time_ns
        self.learn_ends(other.endpoint, other.listener)

    def learn_ends(self, endpoint: str | None, listener: str | None) -> None:
        """A socket has neither until it is connected, or listens."""
        self.endpoint, self.listener = endpoint or self.endpoint, listener or self.listener


class FileTally:
    """The table by file and the findings: of one call, of all the calls of a function, or of a survey."""

    def __init__(self, room: int = ROOM) -> None:
        self.files: Table[str, FileSums] = Table(CAPS["files"], FileSums, room)
        self.findings = Findings(room)

    def absorb(self, call: "FileTally") -> None:
        self.files.absorb(call.files)
        self.findings.absorb(call.findings)

    def absorb_rows(self, files: list[FileRow], findings: list[Finding]) -> None:
        for row in files:
            self.files.row(row.path).absorb(row)
        self.findings.absorb_rows(findings)

    def caveats(self, owner: str, function: str | None) -> Iterator[Caveat]:
        yield from self.files.caveats(owner, "files", function)
        yield from self.findings.caveats(owner, function)

    def finish(self) -> list[FileRow]:
        return [
            FileRow(
                path,
                commonest_first(row.syscalls),
                commonest_first(row.errnos),
                row.bytes_read,
                row.bytes_written,
                row.time_ns,
                other=path is None,
                endpoint=path and row.endpoint,
                listener=path and row.listener,
            )
            for path, row in self.files.ranked()
        ]


def merged(tally: FileTally | None, files: list[FileRow] | None, findings: list[Finding] | None) -> FileTally | None:
    """Add a saved report's rows. A table that lacked one run's files would be wrong, so there is then none."""
    if tally is None or files is None:
        return None
    tally.absorb_rows(files, findings or [])
    return tally
