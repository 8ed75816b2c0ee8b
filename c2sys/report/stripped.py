"""The warning that modules have lost their symbols. A report has only one, however many they are."""

import re

from c2sys.report.model import Caveat
from c2sys.report.warnings import Code

_SAID = re.compile(r"(.+?) (?:is|are) stripped, so .*?\+0xOFFSET; for their names, (.*)", re.DOTALL)


def stripped_message(names: list[str], remedy: str) -> str:
    if len(names) == 1:
        return f"{names[0]} is stripped, so its functions go by {names[0]}+0xOFFSET; for their names, {remedy}"
    return f"{', '.join(names)} are stripped, so their functions go by MODULE+0xOFFSET; for their names, {remedy}"


def with_one_for_stripped(warnings: list[Caveat]) -> list[Caveat]:
    """Join the warnings of stripped modules. The first one's place and remedy serve for all."""
    said = {each: found for each in warnings if each.code == Code.STRIPPED and (found := _SAID.fullmatch(each.message))}
    if not said:
        return warnings
    first = next(iter(said))
    names = sorted({name for found in said.values() for name in found[1].split(", ")})
    joined = Caveat(first.code, stripped_message(names, said[first][2]))
    return [joined if each == first else each for each in dict.fromkeys(warnings) if each == first or each not in said]
