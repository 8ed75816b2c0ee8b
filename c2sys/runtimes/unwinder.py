"""The unwinder behind C++ exceptions and Rust panics. It is told of each landing pad before it jumps there."""

import re

from c2sys.arch import cpu
from c2sys.runtimes.interface import Hit, Jump, Runtime, ThreadView
from c2sys.symbols.binary import Binary


def _destinations(view: ThreadView, hit: Hit) -> list[int]:
    address = hit.arguments[1] & cpu.code_address_mask
    return [address] if view.modules.at(address) else []


def _find_unnamed(binary: Binary) -> list[int]:
    """A stripped program that has libgcc linked in has no name for the function, so it is known by its code."""
    elf = binary.elf
    text = elf.section(".text")
    if not (text and binary.is_stripped and elf.section(".gcc_except_table")) or binary.imports("_Unwind_Resume"):
        return []
    setters = re.finditer(cpu.landing_pad_setter, elf.contents(text), re.DOTALL)
    return [text.address + setter.start(1) for setter in setters]


RUNTIME = Runtime(
    (
        Jump(
            title="landing pad",
            symbols=("_Unwind_SetIP",),
            find_unnamed=_find_unnamed,
            destinations=_destinations,
            address_argument=1,
        ),
    )
)
