"""The paragraphs that the text of a function and of a survey both have."""

from collections.abc import Iterator

from c2sys.output import listings
from c2sys.output.findings import sentences
from c2sys.output.listings import Listing
from c2sys.output.tables import spare_room, table
from c2sys.report.model import FileRow, Finding

MOST_ROWS = 10
MOST_TREE_LINES = 50
# A table of functions or labels does without each of these columns if it has less room than this to spare.
_SPARE_COLUMNS = {"p50": 12, "per call": 0}
Block = list[str]


def file_blocks(files: list[FileRow] | None, findings: list[Finding] | None) -> Iterator[Block]:
    if files is not None:
        yield listed(listings.files(files, MOST_ROWS))
        yield ["Findings:", *some([f"  {sentence}" for sentence in sentences(findings or [])] or ["  none"])]


def listed(listing: Listing) -> Block:
    if not listing.rows:
        return []
    for column, least in _SPARE_COLUMNS.items():
        if listing.is_by_time and spare_room(listing.header, listing.rows) < least:
            listing = listings.without_columns(listing, [column])
    lines = table(listing.header, listing.rows, listing.left, keeps_names=listing.is_by_time)
    return [f"{listing.title}:", *lines, *summed(listing.unlisted)]


def summed(count: int) -> Block:
    return [f"  ... the last row takes in {count} more, which --json has"] if count else []


def some(lines: list[str]) -> Block:
    return lines[:MOST_ROWS] + left_out(len(lines) - MOST_ROWS)


def left_out(count: int) -> Block:
    return [f"  ... and {count} more, which --json has"] if count > 0 else []
