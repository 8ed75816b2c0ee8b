"""One program or library with all its symbols, wherever they are kept. Addresses are as nm prints them."""

import os
import re
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, TypeVar, TypeVarTuple

from c2sys.base.debug import log
from c2sys.symbols import names
from c2sys.symbols.debug_files import find_debug_file, find_supplement, mini_debug_info, supplement_link
from c2sys.symbols.elf import ElfFile, tolerating_damage
from c2sys.symbols.golang import go_table
from c2sys.symbols.spec import Pattern
from c2sys.symbols.tables import CODE, Kind, Symbol, Table, elf_tables, loader_table

if TYPE_CHECKING:
    from c2sys.symbols.cfi import FrameRules
    from c2sys.symbols.dwarf import Dwarf

_C_LIBRARY = re.compile(r"lib(c|m|pthread)(\.so|-[0-9])|ld-|\[vdso\]")

Result = TypeVar("Result")
Key = TypeVarTuple("Key")


class Binary:
    """Looks up a file's symbols and unwind data. It holds the file, and its debug file, open as long as it lives."""

    def __init__(self, elf: ElfFile, path: str, root: str = "", copied_at: int | None = None) -> None:
        """`copied_at` is the load bias, if `elf` is only a copy of a process's memory."""
        self.elf = elf
        self.path = path
        self.is_copy = copied_at is not None
        self.debug = elf if elf.section(".debug_info") else find_debug_file(elf, path, root)
        self._supplement = self.debug and find_supplement(self.debug, root)
        self._root = root
        tables = elf_tables(elf) or loader_table(elf, copied_at or 0)
        self.dynamic = next((table for table in tables if table.is_dynamic), None)
        if not elf.section(".symtab") and (extra := self.debug or mini_debug_info(elf)):
            tables += [table for table in elf_tables(extra) if not table.is_dynamic]
        self.elf_tables = tables
        self.go = go_table(elf)
        self.is_stripped = not self.go and all(table.is_dynamic for table in tables)
        self.tables: list[Table] = [*tables, self.go] if self.go else list(tables)
        self._frame_names: dict[int, str | None] = {}
        self._is_prepared = False
        # The results of the functions that are marked with @per_binary.
        self.memo: dict[tuple[object, ...], Any] = {}

    @property
    def missing_build_id(self) -> str | None:
        """The build id of the debug file, or else of its supplement, if either has not been found."""
        if self.debug is None:
            return None if self.is_copy else self.elf.build_id
        return None if self._supplement else supplement_link(self.debug)[1].hex() or None

    def reread(self) -> "Binary":
        """Look for its debug files again."""
        return Binary(self.elf, self.path, self._root)

    def prepare_unwinding(self) -> None:
        """Do now whatever is slow in unwinding and naming a first frame here. Doing it again costs little."""
        if not self._is_prepared:
            self._is_prepared = True
            self.frame_rules.prepare()
            self.function_at(0)
            if any(b"\0_Z" in table.strings or b"\0_R" in table.strings for table in self.tables):
                names.prepare_demangling()
            log("loaded the unwind data of %s", self.path)

    def _true_kind(self, symbol: Symbol) -> Symbol:
        if symbol.kind is Kind.FUNCTION and self.is_go(symbol.address):
            return symbol._replace(kind=Kind.GO_FUNCTION, name=self._go_name(symbol))
        if symbol.kind is not Kind.IMPORT and not self.elf.is_code(symbol.address):
            return symbol._replace(kind=Kind.DATA)
        return symbol

    def _go_name(self, symbol: Symbol) -> str:
        """Drop the `local.` of the second symbol that each function has in a plugin, or in a plugin's host."""
        name = symbol.name.removeprefix("local.")
        if name == symbol.name or self.go is None:
            return symbol.name
        return name if self.go.name_at(symbol.address).startswith(name.partition("[")[0]) else symbol.name

    @property
    def is_c_library(self) -> bool:
        return bool(_C_LIBRARY.match(os.path.basename(self.path)))

    def is_go(self, address: int) -> bool:
        return self.go is not None and self.go.covers(address)

    def containing(self, *fragments: bytes) -> Iterator[Symbol]:
        return (self._true_kind(symbol) for table in self.tables for symbol in table.containing(*fragments))

    def matching(self, pattern: Pattern) -> list[Symbol]:
        """Find the symbols, of every kind, that the pattern means."""
        return list(dict.fromkeys(filter(pattern.matches, self.containing(*pattern.fragments))))

    def named(self, wanted: Iterable[str]) -> list[Symbol]:
        """The symbols defined here under exactly these names."""
        wanted = set(wanted)
        found = (table.symbol(index) for table in self.tables for index in table.indexes_named(wanted))
        return [self._true_kind(symbol) for symbol in found if symbol.name in wanted and symbol.kind is not Kind.IMPORT]

    def dynamic_symbols(self, name: str) -> dict[int, Symbol]:
        """The entries of .dynsym that have this name, by their index."""
        return {at: self.dynamic.symbol(at) for at in self.dynamic.indexes_named([name])} if self.dynamic else {}

    def imports(self, name: str) -> bool:
        return any(symbol.kind is Kind.IMPORT for symbol in self.dynamic_symbols(name).values())

    def function_at(self, address: int) -> Symbol | None:
        """The function that covers the address, by the name that people know it by; never a neighbour."""
        nearest = [symbol for table in self.tables for symbol in table.nearest_functions(address)]
        start = max((symbol.address for symbol in nearest), default=0)
        covering = [
            self._true_kind(symbol)
            for symbol in nearest
            if symbol.address == start and address < start + max(symbol.size, 1)
        ]
        return min((symbol for symbol in covering if symbol.kind in CODE), key=_familiarity, default=None)

    def function_start(self, address: int) -> int | None:
        """The start of the function that covers the address, by its symbol or else by its unwind data."""
        symbol = self.function_at(address)
        return symbol.address if symbol else self.frame_rules.function_start(address)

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
        from c2sys.symbols.dwarf import Dwarf  # Here, for start-up time.

        with tolerating_damage("DWARF"):
            return Dwarf(self.debug, self._supplement, self.path, self._root)
        return None

    @cached_property
    def has_v8(self) -> bool:
        return any(b"_ZN2v87Isolate" in table.strings for table in self.tables)

    @cached_property
    def frame_rules(self) -> "FrameRules":
        from c2sys.symbols.cfi import FrameRules  # Here, for start-up time.

        # V8's built-in functions move sp as no C function does. A circle of references would keep the files open.
        return FrameRules(self.elf, self.debug, self.go, None if self.has_v8 else weakref.proxy(self))


def per_binary(function: Callable[[Binary, *Key], Result]) -> Callable[[Binary, *Key], Result]:
    """Cache a function's results in the binary that is its first argument.

    `lru_cache` would keep the binary alive, and so its files open, after every process has unmapped it.
    """

    @wraps(function)
    def cached(binary: Binary, /, *arguments: *Key) -> Result:
        key = (function, *arguments)
        if key not in binary.memo:
            binary.memo[key] = function(binary, *arguments)
        result: Result = binary.memo[key]
        return result

    return cached


def _familiarity(symbol: Symbol) -> tuple[bool, int, int, str]:
    """Rank the names of one function, so that `fcntl` comes before `fcntl64` and `__GI___libc_fcntl`."""
    underscores = len(symbol.name) - len(symbol.name.lstrip("_"))
    return not symbol.is_global, underscores, len(symbol.name), symbol.name
