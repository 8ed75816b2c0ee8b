"""Stacks folded into a tree, for the text and for the flame graph."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from c2sys.report.model import RECURSION, StackRow

OTHER = "[other]"
_DEEPEST = 200


@dataclass(eq=False)
class Node:
    """Sums one function on one call path, with its children. A survey's time has samples, and no idleness."""

    name: str
    count: int = 0
    time_ns: int = 0
    # What a survey ranks it by. Other trees go by their counts.
    rank: int | None = None
    # The time of the samples that end here.
    own_ns: int = 0
    is_recursive: bool = False
    called_from: set[str] = field(default_factory=set)
    syscalls: dict[str, int] = field(default_factory=dict)
    children: dict[str, "Node"] = field(default_factory=dict)

    def child(self, name: str) -> "Node":
        return self.children.get(name) or self.children.setdefault(name, Node(name))

    @property
    def weight(self) -> int:
        return self.count if self.rank is None else self.rank

    @property
    def all_syscalls(self) -> Counter[str]:
        """Count its own syscalls and those below it."""
        counts = Counter[str]()
        nodes = [self]
        for node in nodes:
            counts.update(node.syscalls)
            nodes += node.children.values()
        return counts

    def ordered(self) -> list["Node"]:
        return sorted(self.children.values(), key=lambda node: (-node.weight, node.name))


def fold_recursion(frames: list[str]) -> list[tuple[int, bool]]:
    """The frames to show, by index, and whether each stands for several. A cycle returns to its start."""
    kept: list[tuple[int, bool]] = []
    depths: dict[str, int] = {}
    for index, name in enumerate(frames):
        if name in depths and name != RECURSION:
            for dropped, _ in kept[depths[name] + 1 :]:
                depths.pop(frames[dropped], None)
            kept[depths[name] :] = [(kept[depths[name]][0], True)]
        else:
            depths[name] = len(kept)
            kept.append((index, False))
    return kept if len(kept) <= _DEEPEST else kept[: _DEEPEST - 1] + kept[-1:]


def build(stacks: Iterable[StackRow]) -> Node:
    root = Node("")
    for row in stacks:
        add(root, row)
    return root


def add(root: Node, row: StackRow) -> list[Node]:
    """Add a row to a tree, and return the nodes that it passes through, from the root on."""
    nodes = [root]
    frames = row.frames or [OTHER]
    for index, is_recursive in fold_recursion(frames):
        nodes.append(node := nodes[-1].child(frames[index]))
        node.is_recursive |= is_recursive
        if row.sources and 0 < index <= len(row.sources):
            node.called_from.update(row.sources[index - 1])
    for node in nodes:
        node.count += row.count
        node.time_ns += row.time_ns
    if row.syscall:
        nodes[-1].syscalls[row.syscall] = nodes[-1].syscalls.get(row.syscall, 0) + row.count
    return nodes
