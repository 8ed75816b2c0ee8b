"""One program or library with all its symbols, wherever they are kept. Addresses are as nm prints them."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from c2sys.symbols import names
from c2sys.symbols.debug_files import find_debug_file, find_supplement, mini_debug_info
from c2sys.symbols.elf import ElfFile
from c2sys.symbols.golang import go_table
from c2sys.symbols.spec import Pattern
from c2sys.symbols.tables import CODE, Kind, Symbol, Table, elf_tables, loader_table

if TYPE_CHECKING:
    from c2sys.symbols.cfi import FrameRules
    from c2sys.symbols.dwarf import Dwarf


class Binary:
    def __init__(self, elf: ElfFile, path: str, root: str = "", copied_at: int | None = None) -> None:
        """`copied_at` is the load bias, if `elf` is only a copy of a process's memory."""
        self.elf, self.path, self.is_copy = elf, path, copied_at is not None
        self.debug = elf if elf.section(".debug_info") else find_debug_file(elf, path, root)
        self._supplement = self.debug and find_supplement(self.debug, root)
        tables = elf_tables(elf) or loader_table(elf, copied_at or 0)
        self.dynamic = next((table for table in tables if table.is_dynamic), None)
        if not elf.section(".symtab") and (extra := self.debug or mini_debug_info(elf)):
            tables += [table for table in elf_tables(extra) if not table.is_dynamic]
        self.go = go_table(elf)
        self.is_stripped = not self.go and all(table.is_dynamic for table in tables)
        self.tables: list[Table] = [*tables, self.go] if self.go else list(tables)
        self._frame_names: dict[int, str | None] = {}

    def _true_kind(self, symbol: Symbol) -> Symbol:
        if symbol.kind is Kind.FUNCTION and self.is_go(symbol.address):
            return symbol._replace(kind=Kind.GO_FUNCTION)
        if symbol.kind is not Kind.IMPORT and not self.elf.is_code(symbol.address):
            return symbol._replace(kind=Kind.DATA)
        return symbol

    def is_go(self, address: int) -> bool:
        return self.go is not None and self.go.covers(address)

    def containing(self, *fragments: bytes) -> Iterator[Symbol]:
        return (self._true_kind(symbol) for table in self.tables for symbol in table.containing(*fragments))

    def matching(self, pattern: Pattern) -> list[Symbol]:
        """Symbols of every kind."""
        return list(dict.fromkeys(filter(pattern.matches, self.containing(*pattern.fragments))))

    def named(self, wanted: Iterable[str]) -> list[Symbol]:
        """The symbols defined here under exactly these names."""
        wanted = set(wanted)
        found = (table.symbol(index) for table in self.tables for index in table.indexes_named(wanted))
        return [self._true_kind(symbol) for symbol in found if symbol.name in wanted and symbol.kind is not Kind.IMPORT]

    def imports(self, name: str) -> bool:
        table = self.dynamic
        return table is not None and any(
            table.symbol(index).kind is Kind.IMPORT for index in table.indexes_named([name])
        )

    @cached_property
    def _extents(self) -> list[tuple[int, int, int, int]]:
        return sorted((*extent, number) for number, table in enumerate(self.tables) for extent in table.extents())

    def function_at(self, address: int) -> Symbol | None:
        """The function that covers the address, by the name that people know it by; never a neighbour."""
        end = bisect_right(self._extents, (address + 1,))
        if not end:
            return None
        rows = self._extents[bisect_left(self._extents, (self._extents[end - 1][0],)) : end]
        covering = [
            self._true_kind(self.tables[number].symbol(index))
            for start, size, index, number in rows
            if address < start + max(size, 1)
        ]
        return min((symbol for symbol in covering if symbol.kind in CODE), key=_familiarity, default=None)

    def name_at(self, address: int) -> str | None:
        if address not in self._frame_names:
            symbol = self.function_at(address)
            self._frame_names[address] = symbol and names.short_name(symbol)
        return self._frame_names[address]

    def line_at(self, address: int) -> tuple[str, int] | None:
        if self.go and self.go.covers(address):
            return self.go.line(address)
        return self.dwarf.line_at(address) if self.dwarf else None

    @cached_property
    def dwarf(self) -> "Dwarf | None":
        if not self.debug or not self.debug.section(".debug_info"):
            return None
        from c2sys.symbols.dwarf import Dwarf

        return Dwarf(self.debug, self._supplement)

    @cached_property
    def frame_rules(self) -> "FrameRules":
        from c2sys.symbols.cfi import FrameRules

        return FrameRules(self.elf, self.debug, self.go)


def _familiarity(symbol: Symbol) -> tuple[bool, int, int, str]:
    """Of `fcntl`, `fcntl64` and `__GI___libc_fcntl`, the first."""
    underscores = len(symbol.name) - len(symbol.name.lstrip("_"))
    return not symbol.is_global, underscores, len(symbol.name), symbol.name
