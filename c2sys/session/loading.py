"""Reading saved reports, however they were last saved."""

import codecs
import json
import os
import re
import sys
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from c2sys.base.text import from_system
from c2sys.errors import ReportError, UsageError
from c2sys.report.codec import Malformed, decoder
from c2sys.report.commands import without_secrets
from c2sys.report.consistency import verify
from c2sys.report.merge import Merger
from c2sys.report.model import SCHEMA, Report

SIZE_LIMIT = 256 << 20
NESTING_LIMIT = 32
# More than a report of the largest size holds. Parsed, each takes some twenty times its bytes in the file.
CONTAINER_LIMIT, VALUE_LIMIT = 10_000_000, 40_000_000
_AGAIN = "restore it, or record it again with --json"
_Part = TypeVar("_Part")


def load_reports(paths: Iterable[str | os.PathLike[str]]) -> Report:
    """Load one report whole, or merge several and drop their checks, which judged only a part."""
    names = [os.fspath(path) for path in paths]
    if not names:
        raise UsageError("there is no report to load; name files that --json wrote")
    if len(names) == 1:
        return _load(names[0])
    merger = Merger()
    for name in names:
        merger.add(_load(name), from_system(name))
    return merger.finish()


def load_part(path: str, kind: type[_Part]) -> _Part:
    """Read only those keys of a report that a dataclass has."""
    with _explaining(path):
        part: _Part = decoder(cast(Hashable, kind))(_parse(_read(path)))
    return part


def _load(path: str) -> Report:
    report = load_part(path, Report)
    with _explaining(path):
        verify(report)
        Merger().require_compatible(report, "its own runs")
    report.runs = [without_secrets(run) for run in report.runs]
    return report


@contextmanager
def _explaining(path: str) -> Iterator[None]:
    try:
        yield
    except Malformed as error:
        raise ReportError(f"cannot load {from_system(path)}: {error}; {_AGAIN}") from None
    except MemoryError:
        raise ReportError(f"cannot load {from_system(path)}: memory ran out; raise the limit (ulimit -v)") from None
    except (ReportError, UsageError) as error:
        raise ReportError(f"cannot load {from_system(path)}: {error}") from None


def _read(path: str) -> bytes:
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            size = os.fstat(file.fileno()).st_size
            raw = file.read(size + 1 if size else SIZE_LIMIT + 1) if size <= SIZE_LIMIT else b""
    except OSError as error:
        raise ReportError(f"{error.strerror}; name a file that --json wrote") from None
    if max(size, len(raw)) > SIZE_LIMIT:
        raise ReportError(f"it is over the limit of {SIZE_LIMIT >> 20} MiB; name a file that --json wrote")
    return raw


def _text(raw: bytes) -> str:
    try:
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError:
        if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise Malformed("is cut short or damaged") from None
        raise ReportError("it is not UTF-8, UTF-16 or UTF-32 text; if it is a report, save it as UTF-8") from None
    return text.lstrip("\ufeff").rstrip("\x1a")


def _parse(raw: bytes) -> Any:
    text = _text(raw)
    if not text or text.isspace():
        raise Malformed("is empty")
    _check_parsed_size(text)
    try:
        document = json.loads(text)
    except RecursionError:
        raise Malformed(f"is nested deeper than the limit of {NESTING_LIMIT}") from None
    except ValueError as error:
        if not text.lstrip().startswith("{"):
            raise ReportError("it is not JSON; name a file that --json wrote") from None
        raise Malformed(f"is cut short or damaged ({str(error)[:100]})") from None
    _check_nesting(document)
    _check_schema(document.get("schema") if isinstance(document, dict) else None)
    return document


def _check_parsed_size(text: str) -> None:
    if text.count("[") + text.count("{") > CONTAINER_LIMIT:
        raise Malformed(f"has lists and objects past the limit of {CONTAINER_LIMIT:,}")
    if text.count(",") > VALUE_LIMIT:
        raise Malformed(f"has values past the limit of {VALUE_LIMIT:,}")


def _check_nesting(document: Any) -> None:
    level = [document]
    for _ in range(NESTING_LIMIT + 1):
        containers = [value for value in level if isinstance(value, list | dict)]
        if not containers:
            return
        level = [item for value in containers for item in (value.values() if isinstance(value, dict) else value)]
    raise Malformed(f"is nested deeper than the limit of {NESTING_LIMIT}")


def _check_schema(schema: Any) -> None:
    if schema == SCHEMA:
        return
    if isinstance(schema, str) and re.fullmatch(r"c2sys/[0-9.]{1,9}", schema):
        raise ReportError(f"its format {schema} is newer than {SCHEMA}, which this version reads; upgrade c2sys")
    raise ReportError(f'it is not a c2sys report (no "schema": "{SCHEMA}"); name a file that --json wrote')
