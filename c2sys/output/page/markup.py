"""The pieces of HTML that the page is made of. Whatever comes from a report goes through `text`."""

from collections.abc import Sequence
from html import escape

from c2sys.base.text import printable
from c2sys.output.listings import Listing

_LONGEST_TABLE = 100
_NARROW_COLUMNS = 5


def text(value: object) -> str:
    return escape(printable(str(value)))


def note(line: str) -> str:
    return f"<p class='quiet'>{text(line)}</p>"


def card(title: str, content: str, is_wide: bool = False) -> str:
    return f"<div class='card{' wide' * is_wide}'><h3>{text(title)}</h3>{content}</div>"


def listed(listing: Listing) -> str:
    return card(listing.title, table(listing), len(listing.header) > _NARROW_COLUMNS) if listing.rows else ""


def table(listing: Listing) -> str:
    def row(cells: Sequence[object], tag: str) -> str:
        kinds = [" class='text'" * (index in listing.left) for index in range(len(cells))]
        return "".join(f"<{tag}{kind}>{text(cell)}</{tag}>" for kind, cell in zip(kinds, cells, strict=True))

    body = "".join(f"<tr>{row(cells, 'td')}</tr>" for cells in listing.rows[:_LONGEST_TABLE])
    whole = f"<div class='scroll'><table><tr>{row(listing.header, 'th')}</tr>{body}</table></div>"
    if listing.unlisted:
        return whole + note(f"The last row takes in {listing.unlisted} more.")
    unshown = len(listing.rows) - _LONGEST_TABLE
    return whole + (note(f"And {unshown} more.") if unshown > 0 else "")


def count_bar(count: int, tallest: int) -> str:
    return f"<div class='bar' style='width:max({count / tallest:.1%}, {min(count, 2)}px)'></div>"
