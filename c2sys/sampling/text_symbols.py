"""The kernel's symbols, which come as text."""

from bisect import bisect_right
from functools import cache, cached_property

from c2sys.base.text import decode
from c2sys.linux import procfs

KERNEL = "kernel"
# kallsyms gives no sizes. No function is this long, so such an address lies in a gap.
_LONGEST_KERNEL_FUNCTION = 1 << 17
_TEXT_ENDS = (b"_etext", b"_einittext")


class KernelSymbols:
    """Names the kernel's addresses from /proc/kallsyms, which is read on first use."""

    def __init__(self, listing: bytes | None = None) -> None:
        self._listing = listing
        self.lookup = cache(self._find)

    @cached_property
    def _table(self) -> tuple[list[int], dict[int, list[bytes]]]:
        rows: dict[int, list[bytes]] = {}
        for row in map(bytes.split, (self._listing or procfs.read("/proc/kallsyms")).splitlines()):
            address = int(row[0], 16)
            if address and (address not in rows or _rank(row) < _rank(rows[address])):
                rows[address] = row
        return sorted(rows), rows

    @property
    def are_hidden(self) -> bool:
        return not self._table[0]

    def _find(self, address: int) -> tuple[str, str | None]:
        """Return the module and the function."""
        starts, rows = self._table
        index = bisect_right(starts, address) - 1
        if index < 0 or address - starts[index] > _LONGEST_KERNEL_FUNCTION:
            return KERNEL, None
        _, kind, name, *module = rows[starts[index]]
        if kind not in b"tTwW" or name in _TEXT_ENDS:
            return KERNEL, None
        return decode(module[0].strip(b"[]")) if module else KERNEL, decode(name)


def _rank(row: list[bytes]) -> tuple[bool, bool, int, int]:
    """Among aliases, the one that perf would show."""
    return row[1] in b"wW", row[1].islower(), len(row[2]) - len(row[2].lstrip(b"_")), -len(row[2])
