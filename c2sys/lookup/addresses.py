"""Whether a FUNC that is an address may be probed.

A probe anywhere but at a function's start could split an instruction or change data, and would take some other word
for the return address. So an address is refused unless something in the binary shows that calls arrive there.
"""

from c2sys.arch import cpu
from c2sys.arch.code import Flow
from c2sys.base.text import from_system
from c2sys.lookup.functions import code_ranges
from c2sys.symbols import names
from c2sys.symbols.binary import Binary, per_binary
from c2sys.symbols.tables import Kind, Symbol

# Code is decoded in pieces of this size. The overlap lets the decoder fall into step with the instructions.
_PIECE, _OVERLAP = 1 << 16, 64
_REACH = 1 << 20


@per_binary
def function_starting_at(binary: Binary, address: int) -> Symbol | None:
    """The function that is entered at exactly this address. Its name is empty if it has no symbol."""
    if symbol := binary.function_at(address):
        return symbol if symbol.address == address and not names.is_cold(symbol) else None
    if not binary.elf.is_code(address):
        return None
    start = binary.frame_rules.function_start(address)
    is_entry = is_called(binary, address) if start is None else start == address and _has_no_frame(binary, address)
    return Symbol("", address, 0, Kind.FUNCTION) if is_entry else None


def why_no_function(binary: Binary, address: int, prefix: str) -> str:
    """Explain why the address is refused. `prefix` is what the FUNC has before its address."""
    if not binary.elf.is_code(address):
        return f"it is not in the code of {from_system(binary.path)}; give a function's address as nm prints it"
    start = binary.function_start(address)
    if start is None:
        return "no symbol, unwind data or call shows that a function starts there; use a build that has its symbols"
    if function_starting_at(binary, start):
        return f"it is inside a function, not at its start; try {prefix}{start:#x}"
    return "it is in code that is never called, such as the cold part of a function; try the frame before or after it"


def _has_no_frame(binary: Binary, address: int) -> bool:
    """Cold parts, the PLT, signal trampolines and the starts of threads have unwind tables of their own too."""
    rule = binary.frame_rules.rule(address, False)
    if rule is None or rule.is_signal_frame or rule.cfa_expression or _begins_threads(binary, address):
        return False
    is_at_call = rule.cfa_register == cpu.dwarf_sp and rule.cfa_offset == cpu.call_push
    return is_at_call and (rule.return_offset or 0) == -cpu.call_push


def _begins_threads(binary: Binary, start: int) -> bool:
    """On aarch64, `_start` says that it has no caller only after its first instruction, a landing pad."""
    second = start + len(cpu.trap)
    rule = binary.frame_rules.rule(second if binary.frame_rules.function_start(second) == start else start, False)
    return rule is not None and rule.is_outermost


def is_called(binary: Binary, address: int, reach: int = _REACH) -> bool:
    """Whether an instruction in the code around it calls it directly."""
    pieces = [(start, span.stop) for span in code_ranges(binary) for start in span[::_PIECE]]
    for start, end in pieces:
        if not -reach - _PIECE < start - address < reach:
            continue
        code = binary.elf.read(start, min(_PIECE + _OVERLAP, end - start))
        # A call of the next instruction only fetches the pc.
        if any(
            each.target == address != each.end and each.flow == Flow.CALL
            for each in cpu.instructions.decode(code, start)
        ):
            return True
    return False
