"""Capped lists that keep their heaviest rows, whenever those first came, in bounded memory and with exact totals."""

import heapq
from collections.abc import Callable, Hashable, Iterator
from typing import Generic, Protocol, Self, TypeVar

from c2sys.report.model import Caveat
from c2sys.report.warnings import Code

CAPS = {
    "patterns": 1000,
    "threads": 2000,
    "commands": 1000,
    "labels": 1000,
    "stacks": 10_000,
    "files": 1000,
    "findings": 100,
    "functions": 2000,
    "samples": 2000,
}
# While it is being filled, a table holds this many times its cap.
ROOM = 4


class Summable(Protocol):
    """A row of a table."""

    @property
    def weight(self) -> tuple[int, int]:
        """What the heaviest rows have most of, and what decides between equals."""

    def absorb(self, other: Self) -> None:
        """Add another row's sums to this one's."""


Key = TypeVar("Key", bound=Hashable)
Row = TypeVar("Row", bound=Summable)


class Table(Generic[Key, Row]):
    """A row for each key. When there is no more room, the light rows are summed into one, whose key is None.

    A key that grows slowly among a flood of others would be dropped each time before it could count. So a newcomer
    is credited with as much as it can have lost, as in the Space-Saving algorithm, when the rows to keep are chosen.
    """

    def __init__(
        self, cap: int, new_row: Callable[[], Row], room: int = ROOM, time_of: Callable[[Row], int] | None = None
    ) -> None:
        self.cap, self._new_row, self._most_rows = cap, new_row, cap * room
        # With this, a quarter of the cap goes to the rows with the most time, however light they are.
        self.time_of = time_of
        self.rows: dict[Key, Row] = {}
        self.other: Row | None = None
        # Whether a listed row may lack what its key had before it was last dropped.
        self.has_dropped = False
        self._credits: dict[Key, int] = {}
        self._most_lost = 0

    @property
    def is_capped(self) -> bool:
        return self.other is not None or len(self.rows) > self.cap

    def row(self, key: Key | None) -> Row:
        """Return the row to add to. It may be dropped when the next is asked for."""
        if key is None:
            self.other = self.other or self._new_row()
            return self.other
        row = self.rows.get(key)
        if row is None:
            if len(self.rows) >= self._most_rows:
                self._drop_light_rows()
            row = self.rows[key] = self._new_row()
            if self._most_lost:
                self._credits[key] = self._most_lost
        return row

    def _drop_light_rows(self) -> None:
        # Between equals, a row that is still whole stays.
        weights = {key: (row.weight[0], key not in self._credits, row.weight[1]) for key, row in self.rows.items()}
        hopes = {key: (first + self._credits.get(key, 0), *rest) for key, (first, *rest) in weights.items()}
        kept = {key for each in (weights, hopes) for key in heapq.nlargest(self.cap, each, key=each.__getitem__)}
        for key in weights.keys() - kept - self._favoured():
            self.row(None).absorb(self.rows.pop(key))
            self._credits.pop(key, None)
            self._most_lost = max(self._most_lost, hopes[key][0])
        self.has_dropped = True

    def _favoured(self) -> set[Key]:
        """The rows to keep however light they are."""
        if self.time_of is None or len(self.rows) <= self.cap:
            return set()
        times = {key: self.time_of(row) for key, row in self.rows.items()}
        return {key for key in heapq.nlargest(self.cap // 4, times, key=times.__getitem__) if times[key]}

    def items(self) -> Iterator[tuple[Key | None, Row]]:
        """Every row that is held, in no order."""
        yield from self.rows.items()
        if self.other:
            yield None, self.other

    def absorb(self, other: "Table[Key, Row]") -> None:
        self.has_dropped |= other.has_dropped
        for key, row in other.items():
            self.row(key).absorb(row)

    def ranked(self, order: Callable[[Row], int] = lambda row: 0) -> list[tuple[Key | None, Row]]:
        """The heaviest rows, by `order` and then by weight, the largest first; then one that sums the rest."""
        by_name = sorted(self.rows.items(), key=lambda item: str(item[0]))
        rows = sorted(by_name, key=lambda item: item[1].weight, reverse=True)
        if favoured := self._favoured():
            rows.sort(key=lambda item: item[0] not in favoured)
            rows[: self.cap] = sorted(rows[: self.cap], key=lambda item: item[1].weight, reverse=True)
        listed: list[tuple[Key | None, Row]] = [*sorted(rows[: self.cap], key=lambda item: -order(item[1]))]
        if not self.is_capped:
            return listed
        rest = self._new_row()
        for row in (self.other or self._new_row(), *(row for _, row in rows[self.cap :])):
            rest.absorb(row)
        return [*listed, (None, rest)]

    def caveats(self, owner: str, what: str, function: str | None = None) -> Iterator[Caveat]:
        if self.is_capped:
            message = f"{owner} has {what} past the cap of {self.cap}, or not recorded; the heaviest are listed, "
            message += "one row sums the rest, and the totals are exact"
            if self.has_dropped:
                message += "; that row also has the start of any that was light at first"
            yield Caveat(Code.CAPPED.value, message, function)
