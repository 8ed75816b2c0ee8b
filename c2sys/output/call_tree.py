"""Stacks folded into a tree, for the text and for the flame graph."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from c2sys.base.units import format_duration
from c2sys.output.tables import table
from c2sys.report.model import Function, StackRow
from c2sys.report.tally import describe_syscalls

OTHER = "[other]"
_DEEPEST = 200
_MOST_LINES = 400


@dataclass
class Node:
    """One function on one call path. Its count and time include its children's."""

    name: str
    count: int = 0
    time_ns: int = 0
    is_recursive: bool = False
    called_from: set[str] = field(default_factory=set)
    syscalls: dict[str, int] = field(default_factory=dict)
    children: dict[str, "Node"] = field(default_factory=dict)

    def child(self, name: str) -> "Node":
        return self.children.get(name) or self.children.setdefault(name, Node(name))

    def ordered(self) -> list["Node"]:
        return sorted(self.children.values(), key=lambda node: (-node.count, node.name))


def fold_recursion(frames: list[str]) -> list[tuple[int, bool]]:
    """The frames to show, by index, and whether each stands for several. A cycle returns to its start."""
    kept: list[tuple[int, bool]] = []
    depths: dict[str, int] = {}
    for index, name in enumerate(frames):
        if name in depths:
            for dropped, _ in kept[depths[name] + 1 :]:
                del depths[frames[dropped]]
            kept[depths[name] :] = [(kept[depths[name]][0], True)]
        else:
            depths[name] = len(kept)
            kept.append((index, False))
    return kept if len(kept) <= _DEEPEST else kept[: _DEEPEST - 1] + kept[-1:]


def build(function: Function) -> Node:
    root = Node("")
    for row in function.stacks or []:
        _add(root, row)
    return root


def _add(root: Node, row: StackRow) -> None:
    node, frames = root, row.frames or [OTHER]
    root.count += row.count
    for index, is_recursive in fold_recursion(frames):
        node = node.child(frames[index])
        node.count += row.count
        node.time_ns += row.time_ns
        node.is_recursive |= is_recursive
        if row.sources and 0 < index <= len(row.sources):
            node.called_from.update(row.sources[index - 1])
    if row.syscall:
        node.syscalls[row.syscall] = node.syscalls.get(row.syscall, 0) + row.count


def render(function: Function) -> list[str]:
    rows = [row for top in build(function).ordered() for row in _rows(top, 0)]
    lines = table(("syscalls", "time", "function (called from) -> its own syscalls"), rows[:_MOST_LINES], left=(2,))
    return lines + (
        [f"  ... and {len(rows) - _MOST_LINES} more rows; see --html or --folded"] * (len(rows) > _MOST_LINES)
    )


def _rows(node: Node, depth: int) -> Iterator[tuple[int, str, str]]:
    text = "  " * depth + node.name + (" [recursive]" if node.is_recursive else "")
    text += f" ({_lines(node.called_from)})" if node.called_from else ""
    text += f" -> {describe_syscalls(node.syscalls)}" if node.syscalls else ""
    yield node.count, format_duration(node.time_ns), text
    for child in node.ordered():
        yield from _rows(child, depth + 1)


def _lines(sources: set[str]) -> str:
    by_file: dict[str, list[str]] = {}
    for file, _, line in sorted((source.rpartition(":") for source in sources), key=lambda at: (at[0], at[2].zfill(9))):
        by_file.setdefault(file, []).append(line)
    return " ".join(f"{file}:{','.join(lines)}" for file, lines in by_file.items())
