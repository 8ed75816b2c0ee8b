"""The numbers by which the core knows functions, labels and syscalls, and the way back to their names."""

from functools import cached_property

from c2sys.arch import syscall_numbers
from c2sys.arch.code import GLOBALS
from c2sys.base.words import signed
from c2sys.engines.core import layout
from c2sys.engines.core.layout import LabelState
from c2sys.engines.frames import Root
from c2sys.labels import recipe as labels
from c2sys.labels.recipe import Form, Label, Recipe, joined
from c2sys.labels.syntax import parse_label
from c2sys.lookup.entries import Entry
from c2sys.protocol.request import Request
from c2sys.syscalls.selection import parse_selection

_FIXED_LABELS: dict[int, str] = {
    LabelState.UNREADABLE: labels.UNREADABLE,
    LabelState.NULL_POINTER: labels.NULL,
    LabelState.NOT_RETURNED: labels.NOT_RETURNED,
}
LISTED_NUMBERS = 1024


class Numbering:
    """Numbers report entries from 0 and recipes from 1, for a whole run."""

    def __init__(self, request: Request) -> None:
        self._request = request
        # A call that is left for the tracer gets its line from that.
        self.wants_lines = request.lines and not (request.verbose or request.wants_every_call)
        self._functions: dict[tuple[str, ...], int] = {}
        # For each function's number, the report entries that its calls count for. Nearly always that is one.
        self.names: list[tuple[str, ...]] = []
        self._first_places: dict[str, tuple[str, int]] = {}
        self.recipes: list[Recipe] = []
        self._first_recipes: dict[tuple[Recipe, ...], int] = {}
        # The functions at which stacks begin, by the `entry` of their sites less one.
        self.roots: list[Root] = []
        self._root_numbers: dict[Root, int] = {}
        size = labels.LABEL_SIZE if request.label_mask is None else labels.SIZE_TO_MASK
        self.label_size = 0 if request.label is None else size
        # A row has a function and its bar before the latencies.
        self.ranking_size = 1 << (request.slowest + 1).bit_length()
        self._value_count = 0 if request.label is None else len(parse_label(request.label))

    def configure(self, shared: layout.Shared) -> None:
        request = self._request
        shared.label_words = self.label_size // 8
        shared.slowest = request.slowest
        shared.ranking_size = self.ranking_size
        shared.has_filter = request.syscalls is not None
        shared.is_filter_negated = parse_selection(request.syscalls).negated
        shared.has_until = bool(request.until)
        shared.wants_lines = self.wants_lines
        shared.min_syscalls, shared.min_latency = request.min_syscalls, request.min_latency_ns
        shared.call_limit = request.count + 1 if request.count else 0
        shared.own_threads[: len(request.own_threads)] = request.own_threads

    @cached_property
    def listed_syscalls(self) -> list[int]:
        """Return the ids of the syscalls that -e names, whether to count or to leave out."""
        names = parse_selection(self._request.syscalls).names
        if not names:
            return []
        unknown = [int(name.removeprefix("syscall_")) % 2**32 for name in names - syscall_numbers.ALL_NAMES]
        usual = [*range(LISTED_NUMBERS), *range(layout.COMPAT_FLAG, layout.COMPAT_FLAG + LISTED_NUMBERS)]
        return [identity for identity in dict.fromkeys(usual + unknown) if syscall_name(identity) in names]

    def function_numbers(self, entry: Entry) -> list[int]:
        """Return the numbers of an entry's names. Names for which a site has no room share its last number.

        A name that another function carries too should have its own, so that a call nested in it is seen to be.
        """
        place = (entry.module.path, entry.symbol.address)
        names = entry.names
        elsewhere = {name for name in names if self._first_places.setdefault(name, place) != place}
        if len(names) > layout.MOST_NAMES:
            names = tuple(sorted(names, key=lambda name: name not in elsewhere))
        own = layout.MOST_NAMES - 1
        return [self._number(group) for group in (*zip(names[:own]), names[own:]) if group]

    def _number(self, names: tuple[str, ...]) -> int:
        if names not in self._functions:
            self._functions[names] = len(self.names)
            self.names.append(names)
        return self._functions[names]

    def root_number(self, entry: Entry) -> int:
        root = Root.of(entry) if self._request.tree else Root.of(entry)._replace(binary=None, address=0)
        if root not in self._root_numbers:
            self.roots.append(root)
            self._root_numbers[root] = len(self.roots)
        return self._root_numbers[root]

    def recipe_number(self, label: Label | None) -> int:
        """Return the number of the recipe for a label's first value. Those of its other values follow."""
        if label is None:
            return 0
        if label.recipes not in self._first_recipes:
            self._first_recipes[label.recipes] = len(self.recipes) + 1
            self.recipes += label.recipes
        return self._first_recipes[label.recipes]

    def label_text(self, label: layout.Label) -> str | None:
        if self._request.label is None or label.state == LabelState.LEFT_OUT:
            return None
        if label.state == LabelState.UNAVAILABLE or not 0 < label.recipe <= len(self.recipes):
            return labels.UNAVAILABLE
        recipes = self.recipes[label.recipe - 1 : label.recipe - 1 + self._value_count]
        data = bytes(label.words)
        values = zip(recipes, label.states, label.lengths, strict=False)
        return joined(_value_text(recipe, state, data[recipe.slot :], length) for recipe, state, length in values)


def _value_text(recipe: Recipe, state: int, data: bytes, length: int) -> str:
    if state == LabelState.NUMBER:
        return recipe.show_number(int.from_bytes(data[:8], "little"))
    if state == LabelState.TEXT:
        return recipe.show_string(data[:length].partition(b"\0")[0] if recipe.form is Form.C_STRING else data[:length])
    return _FIXED_LABELS.get(state, labels.UNAVAILABLE)


def syscall_name(identity: int) -> str:
    if identity >> 16 == layout.COMPAT_FLAG >> 16:
        return syscall_numbers.name_of(identity & 0xFFFF, is_32_bit=True)
    return syscall_numbers.name_of(signed(identity, 32))


def packed_recipe(recipe: Recipe) -> layout.Recipe:
    packed = layout.Recipe(
        offset=recipe.offset,
        length_distance=recipe.length_distance,
        load_count=len(recipe.loads),
        first_register=max(recipe.register, 0),
        length_register=0 if recipe.length_register is None else recipe.length_register + 1,
        form=recipe.form,
        size=recipe.size,
        longest=recipe.longest,
        at_return=recipe.at_return,
        is_global=recipe.register == GLOBALS,
        slot=recipe.slot,
        is_last=recipe.is_last,
    )
    packed.loads[: len(recipe.loads)] = recipe.loads
    return packed
