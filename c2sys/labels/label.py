"""A whole label for one function in one process: a recipe for each of its values."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from c2sys.arch.interface import Registers
from c2sys.labels.recipe import LONGEST_LABEL, NOT_RETURNED, Recipe
from c2sys.linux.memory import Memory

# The bytes that the C core has for all the values of a label. Every engine cuts strings to fit them.
LABEL_SIZE = 144
_WORD = 8


class Label(NamedTuple):
    """Reads a label in one process. Its recipes suit every process; `addresses` has where their globals are."""

    recipes: tuple[Recipe, ...]
    addresses: tuple[int, ...]

    @property
    def at_return(self) -> bool:
        """Whether it is incomplete until the function returns."""
        return any(recipe.at_return for recipe in self.recipes)

    def read_at_entry(self, registers: Registers, memory: Memory) -> list[str]:
        return [
            NOT_RETURNED if recipe.at_return else recipe.evaluate(registers, memory, address)
            for recipe, address in zip(self.recipes, self.addresses, strict=True)
        ]

    def read_at_return(self, values: Sequence[str], registers: Registers, memory: Memory) -> list[str]:
        """Complete the values that were read at the entry."""
        return [
            recipe.evaluate(registers, memory) if recipe.at_return else value
            for recipe, value in zip(self.recipes, values, strict=True)
        ]


def joined(values: Iterable[str]) -> str:
    return ",".join(values)


def share_room(recipes: Sequence[Recipe]) -> tuple[Recipe, ...]:
    """Give each value its slot. A number takes a word, and the strings share the rest."""
    strings = sum(recipe.is_string for recipe in recipes)
    room = (LABEL_SIZE // _WORD - len(recipes) + strings) // max(strings, 1) * _WORD
    # One more byte shows whether a string goes on, and another ends it.
    limit = min(room - 2, LONGEST_LABEL)
    fitted = []
    slot = 0
    for count, recipe in enumerate(recipes, 1):
        longest = min(recipe.longest, limit + 1)
        fitted.append(recipe._replace(slot=slot, is_last=count == len(recipes), limit=limit, longest=longest))
        slot += room if recipe.is_string else _WORD
    return tuple(fitted)
