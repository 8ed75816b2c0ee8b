"""Where the calling convention puts a parameter, for code whose DWARF knows only where the prologue saves it."""

from c2sys.arch import cpu
from c2sys.probes.labels.places import RECORDS, Place, bare_type, is_float, members, parameters, size_of
from c2sys.symbols.dwarf import Entry, value_of

RUST = 0x1C
_LARGEST_IN_REGISTERS = 16


def language_of(function: Entry) -> int | None:
    language: int | None = value_of(function.cu.get_top_DIE(), "DW_AT_language")
    return language


def conventional_place(function: Entry, wanted: Entry) -> Place | None:
    """None where the parameters before it, or the result, leave any doubt."""
    is_rust = language_of(function) == RUST
    integers, floats = _hidden_arguments(bare_type(function), is_rust), 0
    for parameter in parameters(function):
        kind = bare_type(parameter)
        words = _words(kind, is_rust)
        if integers is None or words is None or floats > cpu.float_argument_count:
            return None
        if words > 1 and integers + words > len(cpu.arguments):
            return None  # It goes to the stack whole, and the conventions differ on what follows.
        if parameter is wanted:
            return _place(kind, integers, words) if words else None
        integers, floats = integers + words, floats + is_float(kind)
    return None


def is_returned_in_register(function: Entry) -> bool:
    return _words(bare_type(function), language_of(function) == RUST) == 1


def _place(kind: Entry | None, first: int, words: int) -> Place:
    if first < len(cpu.arguments):
        return Place(kind, cpu.arguments[first : first + words])
    return Place(kind, (cpu.sp,), True, offset=cpu.call_push + 8 * (first - len(cpu.arguments)))


def _hidden_arguments(result: Entry | None, is_rust: bool) -> int | None:
    """A large result is built in the caller's memory, whose address may take the first register."""
    if result is None or result.tag not in RECORDS or cpu.has_result_address_register:
        return 0
    if size_of(result) > _LARGEST_IN_REGISTERS:
        return 1
    return None if _words(result, is_rust) is None else 0


def _words(kind: Entry | None, is_rust: bool) -> int | None:
    """How many general registers a value takes."""
    if kind is None or size_of(kind) > (_LARGEST_IN_REGISTERS if kind.tag in RECORDS else 8):
        return None
    if kind.tag not in RECORDS:
        return int(not is_float(kind))
    if is_rust:
        return 2 if {name for name, _, _ in members(kind)} in ({"data_ptr", "length"}, {"pointer", "vtable"}) else None
    return (size_of(kind) + 7) // 8 if _is_plain(kind) else None


def _is_plain(kind: Entry | None) -> bool:
    """Made of aligned integers and pointers alone. A C++ class with methods may be passed by its address."""
    if kind is None or is_float(kind) or value_of(kind, "DW_AT_GNU_vector"):
        return False
    if kind.tag == "DW_TAG_array_type":
        return _is_plain(bare_type(kind))
    if kind.tag not in RECORDS:
        return size_of(kind) <= 8
    parts = [(bare_type(member), offset) for _, member, offset in members(kind)]
    return (
        bool(parts)
        and all(child.tag not in ("DW_TAG_subprogram", "DW_TAG_inheritance") for child in kind.iter_children())
        and all(_is_plain(part) and offset % _alignment(part) == 0 for part, offset in parts)
    )


def _alignment(kind: Entry | None) -> int:
    if kind is not None and kind.tag == "DW_TAG_array_type":
        return _alignment(bare_type(kind))
    if kind is not None and kind.tag in RECORDS:
        return max((_alignment(bare_type(member)) for _, member, _ in members(kind)), default=1)
    return size_of(kind)
