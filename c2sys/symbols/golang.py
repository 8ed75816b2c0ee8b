"""Go's line table, which stripping keeps: names, frame sizes and lines. Go 1.18 and later."""

import struct
from bisect import bisect_right

from c2sys.base.text import decode
from c2sys.symbols.elf import ElfFile, tolerating_damage
from c2sys.symbols.tables import Kind, Symbol, Table

_MAGICS = (b"\xf1\xff\xff\xff\0\0", b"\xf0\xff\xff\xff\0\0")
_HEADER = struct.Struct("<6xBBQQQQQQQQ")
_TEXT_FIELD = 24
_MODULE_TEXT_FIELD = 176
_ARGUMENT_SIZE_FIELD = 8
_FUNCTION = struct.Struct("<16xIII4xI")


class GoTable(Table):
    """Reads the table of one binary. Its methods take only addresses that it `covers`."""

    def __init__(self, data: bytes, text: int) -> None:
        self._data = data
        self._text = text
        (self._quantum, _, count, _, _, names, self._units, self._files, self._values, self._functions) = (
            _HEADER.unpack_from(data)
        )
        index = struct.unpack_from(f"<{2 * count + 1}I", data, self._functions)
        self._starts, self._records = index[::2], index[1::2]
        self.strings = data[names : self._units]
        self.name_offsets = [self._word(self._functions + record + 4) for record in self._records]

    def _word(self, offset: int) -> int:
        return int.from_bytes(self._data[offset : offset + 4], "little")

    def covers(self, address: int) -> bool:
        return bool(self._starts[0] <= address - self._text < self._starts[-1])

    def symbol(self, index: int) -> Symbol:
        start, end = self._starts[index : index + 2]
        return Symbol(self.string(self.name_offsets[index]), self._text + start, end - start, Kind.GO_FUNCTION)

    def nearest_functions(self, address: int) -> list[Symbol]:
        return [self.symbol(self._index(address))] if self.covers(address) else []

    def _index(self, address: int) -> int:
        return bisect_right(self._starts, address - self._text) - 1

    def name_at(self, address: int) -> str:
        return self.symbol(self._index(address)).name

    def function_start(self, address: int) -> int:
        return int(self._text + self._starts[self._index(address)])

    def argument_size(self, address: int) -> int:
        """The bytes that a caller sets aside for the function's arguments and results."""
        return self._word(self._functions + self._records[self._index(address)] + _ARGUMENT_SIZE_FIELD)

    def frame_size(self, address: int) -> int | None:
        with tolerating_damage("a Go frame size"):
            distance, (sizes, _, _, _) = self._function(address)
            return self._value(sizes, distance)
        return None

    def line(self, address: int) -> tuple[str, int] | None:
        with tolerating_damage("a Go line table"):
            distance, (_, files, lines, unit) = self._function(address)
            file, line = self._value(files, distance), self._value(lines, distance)
            if file is not None and line is not None:
                start = self._files + self._word(self._units + 4 * (unit + file))
                return decode(self._data[start : self._data.find(b"\0", start)]), line
        return None

    def _function(self, address: int) -> tuple[int, tuple[int, ...]]:
        index = self._index(address)
        distance = address - self._text - self._starts[index]
        return distance, _FUNCTION.unpack_from(self._data, self._functions + self._records[index])

    def _value(self, table: int, distance: int) -> int | None:
        """A table is pairs of varints: a zigzag change of the value, and the length of code that has it."""
        position = self._values + table
        value = -1
        covered = 0
        while table:
            change, position = self._varint(position)
            if not change and covered:
                break
            length, position = self._varint(position)
            value += -(change & 1) ^ (change >> 1)
            covered += length * self._quantum
            if distance < covered:
                return value
        return None

    def _varint(self, position: int) -> tuple[int, int]:
        value = 0
        for shift in range(0, 35, 7):
            byte = self._data[position]
            value |= (byte & 0x7F) << shift
            position += 1
            if byte < 0x80:
                return value, position
        raise ValueError("a varint is longer than 32 bits")


def is_go(elf: ElfFile) -> bool:
    return any(elf.section(name) for name in (".go.buildinfo", ".gopclntab", ".note.go.buildid"))


def go_table(elf: ElfFile) -> GoTable | None:
    if not is_go(elf):
        return None
    # An external linker folds the table into .data.rel.ro.
    for section in filter(None, map(elf.section, (".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"))):
        data = elf.contents(section)
        for start in (data.find(magic + tail) for magic in _MAGICS for tail in (b"\1\10", b"\4\10")):
            text = _text_start(elf, section.address + start) if start >= 0 else 0
            if text and elf.is_code(text):
                with tolerating_damage("a Go function table"):
                    return GoTable(data[start:], text)
    return None


def _text_start(elf: ElfFile, table: int) -> int:
    module = elf.section(".go.module")
    field = module.address + _MODULE_TEXT_FIELD if module else table + _TEXT_FIELD
    return int.from_bytes(elf.read(field, 8), "little") or next(
        (addend for address, _, _, addend in elf.relocations() if address == field), 0
    )
