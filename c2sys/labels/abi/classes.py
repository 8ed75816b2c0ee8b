"""The Itanium C++ ABI's rule for which classes are passed by their address."""

from c2sys.labels.datatypes import POINTERS, bare_type
from c2sys.symbols.dwarf import Entry, name_of, value_of

_BY_REFERENCE, _BY_VALUE = 4, 5
_DEFAULTED_IN_CLASS = 1


def stated_passing(record: Entry) -> bool | None:
    """Whether clang says that it goes by address. gcc never says."""
    return {_BY_REFERENCE: True, _BY_VALUE: False}.get(value_of(record, "DW_AT_calling_convention"))


def needs_its_address(record: Entry) -> bool | None:
    """By what the class itself declares, whatever its members are. None where that leaves a doubt."""
    children = list(record.iter_children())
    if any(value_of(child, "DW_AT_virtuality") for child in children):
        return True
    # What the compiler declares by itself runs code only for the sake of a member or a base.
    methods = [each for each in children if each.tag == "DW_TAG_subprogram" and not value_of(each, "DW_AT_artificial")]
    destructors = [method for method in methods if (name_of(method) or "").startswith("~")]
    name = (name_of(record) or "").partition("<")[0]
    copiers = [method for method in methods if name_of(method) == name and _takes_own_class(method, record)]
    # One with further parameters copies only if they have defaults, and DWARF does not tell.
    sure = [method for method in copiers if len(_parameters(method)) == 1]
    for alike in (destructors, *([each for each in sure if _reference(each) == tag] for tag in POINTERS)):
        if any(map(_runs_code, alike)):
            # Of several, a constraint chooses one.
            return True if all(map(_runs_code, alike)) else None
    if len(sure) < len(copiers) or any(value_of(method, "DW_AT_deleted") for method in destructors):
        return None
    if sure:
        return all(value_of(method, "DW_AT_deleted") for method in sure)
    # A move assignment deletes the copy constructor.
    assignments = [each for each in methods if name_of(each) == "operator=" and _takes_own_class(each, record)]
    return None if any(_reference(each) == "DW_TAG_rvalue_reference_type" for each in assignments) else False


def _parameters(method: Entry) -> list[Entry]:
    listed = (child for child in method.iter_children() if child.tag == "DW_TAG_formal_parameter")
    return [child for child in listed if not value_of(child, "DW_AT_artificial")]


def _reference(method: Entry) -> str | None:
    """The kind of reference that its first parameter is, if any."""
    kind = next(map(bare_type, _parameters(method)), None)
    return str(kind.tag) if kind is not None and "reference" in kind.tag else None


def _takes_own_class(method: Entry, record: Entry) -> bool:
    return _reference(method) is not None and bare_type(bare_type(_parameters(method)[0])) is record


def _runs_code(method: Entry) -> bool:
    return not value_of(method, "DW_AT_deleted") and value_of(method, "DW_AT_defaulted") != _DEFAULTED_IN_CLASS
