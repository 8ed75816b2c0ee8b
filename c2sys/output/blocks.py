"""The paragraphs that the text of a function and of a survey both have."""

from collections.abc import Iterator

from c2sys.output import listings
from c2sys.output.listings import Listing
from c2sys.output.tables import table
from c2sys.report.model import FileRow, Finding

MOST_ROWS = 10
MOST_TREE_LINES = 50
Block = list[str]


def file_blocks(files: list[FileRow] | None, findings: list[Finding] | None) -> Iterator[Block]:
    if files is not None:
        yield listed(listings.files(files, MOST_ROWS))
        yield ["Findings:", *some([f"  {finding.message}" for finding in findings or []] or ["  none"])]


def listed(listing: Listing) -> Block:
    if not listing.rows:
        return []
    return [f"{listing.title}:", *table(listing.header, listing.rows, listing.left), *summed(listing.unlisted)]


def summed(count: int) -> Block:
    return [f"  ... the last row takes in {count} more, which --json has"] if count else []


def some(lines: list[str]) -> Block:
    more = len(lines) - MOST_ROWS
    return lines[:MOST_ROWS] + ([f"  ... and {more} more, which --json has"] if more > 0 else [])
