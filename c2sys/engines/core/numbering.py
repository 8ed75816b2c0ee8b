"""The numbers by which the core knows functions, labels and syscalls, and the way back to their names."""

from c2sys.arch import syscall_numbers
from c2sys.base.words import signed
from c2sys.engines.core import layout
from c2sys.engines.core.layout import LabelState
from c2sys.probes.labels import recipe as labels
from c2sys.probes.labels.recipe import Form, Recipe
from c2sys.protocol.request import Request
from c2sys.syscalls.selection import parse_selection

_FIXED_LABELS = {
    LabelState.UNAVAILABLE: labels.UNAVAILABLE,
    LabelState.UNREADABLE: labels.UNREADABLE,
    LabelState.NULL_POINTER: labels.NULL,
    LabelState.NOT_RETURNED: labels.NOT_RETURNED,
}
LISTED_NUMBERS = 1024


class Numbering:
    """Numbers report entries from 0 and recipes from 1, for a whole run."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._functions: dict[str, int] = {}
        self.names: list[str] = []
        self.recipes: list[Recipe] = []

    def configure(self, shared: layout.Shared) -> None:
        request = self._request
        shared.has_label, shared.has_filter = request.label is not None, request.syscalls is not None
        shared.is_filter_negated = parse_selection(request.syscalls).negated
        shared.wants_lines, shared.min_syscalls = request.lines, request.min_syscalls
        shared.min_latency, shared.call_limit = request.min_latency_ns, request.count + 1 if request.count else 0
        shared.own_threads[: len(request.own_threads)] = request.own_threads

    def listed_syscalls(self) -> list[int]:
        """Those that -e names, whether to count or to leave out."""
        names = parse_selection(self._request.syscalls).names
        if not names:
            return []
        unknown = [int(name.removeprefix("syscall_")) % 2**32 for name in names - syscall_numbers.ALL_NAMES]
        usual = [*range(LISTED_NUMBERS), *range(layout.COMPAT_FLAG, layout.COMPAT_FLAG + LISTED_NUMBERS)]
        return [identity for identity in dict.fromkeys(usual + unknown) if syscall_name(identity) in names]

    def function_number(self, name: str) -> int:
        if name not in self._functions:
            self._functions[name] = len(self.names)
            self.names.append(name)
        return self._functions[name]

    def recipe_number(self, recipe: Recipe | None) -> int:
        if recipe is None:
            return 0
        if recipe not in self.recipes:
            self.recipes.append(recipe)
        return self.recipes.index(recipe) + 1

    def label_text(self, label: layout.Label) -> str | None:
        if self._request.label is None or label.state == LabelState.LEFT_OUT:
            return None
        if label.state in _FIXED_LABELS or not 0 < label.recipe <= len(self.recipes):
            return _FIXED_LABELS.get(label.state, labels.UNAVAILABLE)
        recipe, data = self.recipes[int(label.recipe) - 1], bytes(label.words)
        if label.state == LabelState.NUMBER:
            return recipe.show_number(int.from_bytes(data[:8], "little"))
        data = data[: label.length]
        return labels.show_string(data.partition(b"\0")[0] if recipe.form is Form.C_STRING else data)


def syscall_name(identity: int) -> str:
    if identity >> 16 == layout.COMPAT_FLAG >> 16:
        return syscall_numbers.name_of(identity & 0xFFFF, is_32_bit=True)
    return syscall_numbers.name_of(signed(identity, 32))


def packed_recipe(recipe: Recipe) -> layout.Recipe:
    packed = layout.Recipe(
        offset=recipe.offset,
        length_distance=recipe.length_distance,
        load_count=len(recipe.loads),
        first_register=recipe.register,
        length_register=0 if recipe.length_register is None else recipe.length_register + 1,
        form=recipe.form,
        size=recipe.size,
        longest=recipe.longest,
        at_return=recipe.at_return,
    )
    packed.loads[: len(recipe.loads)] = recipe.loads
    return packed
