"""A call tree as text that fits: its heaviest branches, and a word on what was left out."""

import heapq
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import count, islice
from typing import NamedTuple

from c2sys.base.units import counted, format_duration
from c2sys.output.call_tree import Node
from c2sys.output.fitting import Wordings, indentation, shortened, shorter_lists
from c2sys.output.shares import OWN_CODE
from c2sys.output.tables import syscall_list, table

_MOST_CANDIDATES = 2000
_LONGEST_NAME, _LONGEST_SOURCES, _LONGEST_CHAIN = 60, 40, 78
# A chain of calls loses its middle, and then the middle of its names, to leave this much room for what it does.
_ROOM_FOR_SYSCALLS = 28
_LEFT_OUT = "  Rows that start with ... sum the lightest branches; --html and --folded have them all."
# Of a chain of calls that is too long, how many to show at each end.
_FIRST_LINKS, _LAST_LINKS = 2, 4


class Line(NamedTuple):
    """One row of the tree. Its syscalls and their time include those of the rows under it."""

    syscalls: int
    time_ns: int
    depth: int
    text: str
    # The branches that it stands for, if it is for those that were left out.
    hidden: Sequence[Node] = ()


# Makes the lines for functions of which each leads only to the next, from this depth on.
ChainStyle = Callable[[list[Node], int], list[Line]]


def render(root: Node, most_lines: int) -> list[str]:
    """A line for each function. A tree that is too long loses its light branches, and the middle of long chains."""
    lines, left_out = _fit(root, most_lines, _whole_chain, 0)
    if left_out:
        lines, left_out = _fit(root, most_lines, _ends_of_chain, 0)
    header = ("syscalls", "time", "function (called from) -> its own syscalls")
    return _table(header, lines) + [_LEFT_OUT] * left_out


def render_briefly(root: Node, most_lines: int) -> list[str]:
    """A line for each chain of functions. What is left out gets a line only if it is a fair share."""
    lines, _ = _fit(root, most_lines, _joined_chain, root.weight // 20)
    return _table(("syscalls", "time", "call path -> what it does itself"), lines, _on_one_line)


def _table(header: tuple[str, ...], lines: list[Line], cell: Callable[[str], str] = str) -> list[str]:
    rows = [
        (line.syscalls, format_duration(line.time_ns), cell(indentation(line.depth) + _text(line))) for line in lines
    ]
    return table(header, rows, left=(2,))


def _on_one_line(text: str) -> Wordings:
    """Offer a row without the last items of its list, and at worst without its middle."""
    return Wordings([*shorter_lists(text.split(", ")), shortened(text, _LONGEST_NAME)])


def _text(line: Line) -> str:
    syscalls = sum((node.all_syscalls for node in line.hidden), Counter[str]())
    return f"{line.text}: {syscall_list(syscalls, 2)}" if syscalls else line.text


def _fit(root: Node, most_lines: int, style: ChainStyle, negligible: int) -> tuple[list[Line], bool]:
    """The lines for as many of the heaviest functions as fit, and whether any were left out."""
    nodes = list(islice(_heaviest_first(root), _MOST_CANDIDATES))

    def lines(kept: int) -> list[Line]:
        return list(islice(_below(root, 0, set(nodes[:kept]), style, negligible), most_lines + 1))

    if len(nodes) < _MOST_CANDIDATES and len(whole := lines(len(nodes))) <= most_lines:
        return whole, False
    return lines(bisect_right(range(1, len(nodes)), most_lines, key=lambda kept: len(lines(kept)))), True


def _heaviest_first(root: Node) -> Iterator[Node]:
    """Yield the nodes by weight, each after its caller. Among equals, a branch is finished before the next is begun."""
    turns = count()
    waiting = [(0, 0, root)]
    while waiting:
        node = heapq.heappop(waiting)[2]
        if node is not root:
            yield node
        for child in reversed(node.ordered()):
            heapq.heappush(waiting, (-child.weight, -next(turns), child))


def _below(node: Node, depth: int, kept: set[Node], style: ChainStyle, negligible: int) -> Iterator[Line]:
    children = node.ordered()
    for child in children:
        if child in kept:
            chain = _chain(child, kept)
            lines = style(chain, depth)
            yield from lines
            yield from _below(chain[-1], lines[-1].depth + 1, kept, style, negligible)
    light = [child for child in children if child not in kept]
    syscalls, time_ns = sum(each.count for each in light), sum(each.time_ns for each in light)
    if sum(each.weight for each in light) > negligible:
        others = f" and {counted(len(light) - 1, 'other')}" if light[1:] else ""
        yield Line(syscalls, time_ns, depth, f"... {shortened(light[0].name, _LONGEST_NAME)}{others}", light)


def _chain(first: Node, kept: set[Node]) -> list[Node]:
    """The functions that follow one another for as long as a single callee has nearly all the weight."""
    chain = [first]
    while len(callees := [child for child in chain[-1].children.values() if child in kept]) == 1:
        if 20 * callees[0].weight < 19 * first.weight:
            break
        chain.append(callees[0])
    return chain


def _whole_chain(chain: list[Node], depth: int) -> list[Line]:
    return [Line(node.count, node.time_ns, depth + index, _describe(node)) for index, node in enumerate(chain)]


def _ends_of_chain(chain: list[Node], depth: int) -> list[Line]:
    middle = chain[_FIRST_LINKS:-_LAST_LINKS]
    if len(middle) < 2:
        return _whole_chain(chain, depth)
    gap = Line(middle[0].count, middle[0].time_ns, depth + _FIRST_LINKS, f"({len(middle)} functions in between)")
    return [*_whole_chain(chain[:_FIRST_LINKS], depth), gap, *_whole_chain(chain[-_LAST_LINKS:], gap.depth + 1)]


def _joined_chain(chain: list[Node], depth: int) -> list[Line]:
    own = _own_work(chain[-1], 2)
    room = max(_LONGEST_CHAIN - 2 * depth - min(len(own), _ROOM_FOR_SYSCALLS), _ROOM_FOR_SYSCALLS)
    names = [shortened(node.name, room) for node in chain]
    while len(names) > 1 + ("..." in names) and len(" > ".join(names)) > room:
        at = 1 if len(names) > 2 + ("..." in names) else 0
        names[at : at + 1 + ("..." in names[at : at + 2])] = ["..."]
    return [Line(chain[0].count, chain[0].time_ns, depth, " > ".join(names) + own)]


def _own_work(node: Node, most_syscalls: int) -> str:
    parts = [OWN_CODE] * bool(node.own_ns) + [syscall_list(node.syscalls, most_syscalls)] * bool(node.syscalls)
    return f" -> {', '.join(parts)}" if parts else ""


def _describe(node: Node) -> str:
    text = shortened(node.name, _LONGEST_NAME) + (" [recursive]" if node.is_recursive else "")
    text += f" ({shortened(_lines(node.called_from), _LONGEST_SOURCES)})" if node.called_from else ""
    return text + _own_work(node, 5)


def _lines(sources: set[str]) -> str:
    by_file: dict[str, list[str]] = {}
    for file, _, line in sorted((source.rpartition(":") for source in sources), key=lambda at: (at[0], at[2].zfill(9))):
        by_file.setdefault(file, []).append(line)
    return " ".join(f"{file}:{','.join(lines)}" for file, lines in by_file.items())
