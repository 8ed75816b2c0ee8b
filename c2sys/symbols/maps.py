"""/proc/PID/maps, read again and again at little cost: only the lines that changed are parsed."""

from c2sys.linux.procfs import Mapping, parse_mapping, read


class Maps:
    """A process's mappings at one time, and how they differ from an earlier reading. A dead process has none."""

    def __init__(self, tid: int, earlier: "Maps | None" = None) -> None:
        lines = set(read(f"/proc/{tid}/maps").split(b"\n")[:-1])
        self._by_line: dict[bytes, Mapping] = earlier._by_line.copy() if earlier else {}
        self.removed = [self._by_line.pop(line) for line in self._by_line.keys() - lines]
        added = {line: parse_mapping(line) for line in lines.difference(self._by_line)}
        self._by_line.update(added)
        self.added = sorted(added.values())
        # In no particular order.
        self.mappings = list(self._by_line.values())
