"""A C or C++ type, boiled down to what a calling convention asks of it."""

from c2sys.arch.passing import WORD, Field, Scalar, Shape, Unsure, round_up, scalar
from c2sys.labels import datatypes
from c2sys.labels.datatypes import INTEGERS, POINTERS, Encoding, bare_type, encoding_of, size_of
from c2sys.symbols.dwarf import Entry, descendants, name_of, value_of

# Anything with more fields than this, or more bytes, is too large for registers on every CPU.
_MOST_FIELDS = 17
_LARGEST_IN_REGISTERS = 64
_LONG_DOUBLES = ("long double", "_Float64x", "__float80")
_WORDS = (*POINTERS, "DW_TAG_ptr_to_member_type", "DW_TAG_unspecified_type")
_BY_ADDRESS = Shape(WORD, WORD, (), True, True)
_BY_REFERENCE, _BY_VALUE = 4, 5
_DEFAULTED_IN_CLASS = 1


def shape_of(kind: Entry | None) -> Shape:
    """Reduce a type to what a calling convention asks of it. Raises Unsure."""
    if kind is None:
        raise Unsure
    if datatypes.is_record(kind):
        return _record(kind)
    if datatypes.is_method_pointer(kind):
        return Shape(2 * WORD, WORD, _repeated(scalar(WORD), 2), is_record=True)
    if kind.tag in _WORDS:
        return scalar(WORD)
    return _array(kind) if datatypes.is_array(kind) else _number(kind)


def _number(kind: Entry) -> Shape:
    size = size_of(kind)
    encoding = encoding_of(kind)
    name = name_of(kind) or ""
    if encoding in INTEGERS and size in (1, 2, 4, 8, 16) and "BitInt" not in name:
        return scalar(size)
    if encoding == Encoding.FLOAT:
        return _float(size, name)
    if encoding == Encoding.COMPLEX:
        half = _float(size // 2, name.removeprefix("complex "))
        return Shape(size, half.size, _repeated(half, 2))
    raise Unsure


def _float(size: int, name: str) -> Shape:
    if size > WORD and name in _LONG_DOUBLES:
        return scalar(size, Scalar.LONG_DOUBLE)
    if size > WORD and "128" not in name:
        raise Unsure  # To clang, every complex type is just "complex".
    return scalar(size, Scalar.FLOAT)


def _array(kind: Entry) -> Shape:
    size = size_of(kind)
    element = shape_of(bare_type(kind))
    if value_of(kind, "DW_AT_GNU_vector"):
        if datatypes.length_of(kind) < 2 or size & size - 1:
            raise Unsure
        return scalar(size, Scalar.VECTOR)
    if not size:
        # Compilers differ on a record with a flexible array.
        return Shape(0, element.alignment, (), is_by_address=None)
    return element._replace(size=size, fields=_repeated(element, min(datatypes.length_of(kind), _MOST_FIELDS)))


def _repeated(element: Shape, count: int) -> tuple[Field, ...]:
    return tuple(field for index in range(count) for field in _moved(element, index * element.size))


def _moved(shape: Shape, offset: int) -> list[Field]:
    return [field._replace(offset=field.offset + offset) for field in shape.fields]


def _record(kind: Entry) -> Shape:
    if "DW_AT_declaration" in kind.attributes:
        # clang leaves the definition of std::string to the library's own DWARF.
        if (name_of(kind) or "").startswith("basic_string<"):
            return _BY_ADDRESS
        raise Unsure
    size = size_of(kind)
    stated = _stated_passing(kind)
    own = _needs_its_address(kind) if stated is None else stated
    parts = [] if own else [_part(part) for part in datatypes.parts(kind)]
    verdicts = {own, *(part.is_by_address for part in parts)}
    if True in verdicts and stated is not False:
        return _BY_ADDRESS._replace(size=size)
    fields = tuple(field for part in parts for field in part.fields)
    alignment = max([value_of(kind, "DW_AT_alignment") or 1, *(part.alignment for part in parts)])
    if size % alignment or not all(map(_is_aligned, datatypes.parts(kind), parts)):
        alignment = value_of(kind, "DW_AT_alignment") or 1  # It is packed.
    end = max((part.size for part in parts), default=size)
    # A bit field with no name is not in DWARF, but turns the floats beside it into integers.
    hides_a_field = size > round_up(end, alignment) and any(field.kind is not Scalar.INTEGER for field in fields)
    is_doubtful = verdicts != {False} or (hides_a_field and size <= _LARGEST_IN_REGISTERS)
    if kind.tag != "DW_TAG_union_type":
        fields = fields[:_MOST_FIELDS]
    return Shape(size, alignment, fields, True, None if is_doubtful else False)


def _is_aligned(part: Entry, shape: Shape) -> bool:
    return (datatypes.offset_of(part) or 0) % shape.alignment == 0


def _part(part: Entry) -> Shape:
    """A member or a base, as a record would be that ended with it and had nothing else."""
    kind = bare_type(part)
    offset = datatypes.offset_of(part)
    # clang, unlike gcc, puts a record with a nullptr_t on the stack.
    if kind is None or offset is None or kind.tag == "DW_TAG_unspecified_type":
        raise Unsure
    shape = shape_of(kind)
    if bits := datatypes.bits_of(part):
        covered = range(offset + bits[0] // 8, offset + (sum(bits) + 7) // 8)
        ends = dict.fromkeys([*covered[:1], *covered[-1:]])
        return shape._replace(size=covered.stop, fields=tuple(Field(byte, 1, Scalar.INTEGER) for byte in ends))
    alignment = max(shape.alignment, value_of(part, "DW_AT_alignment") or 1)
    return shape._replace(size=offset + shape.size, alignment=alignment, fields=tuple(_moved(shape, offset)))


def _stated_passing(record: Entry) -> bool | None:
    """Whether clang says that it goes by address. gcc never says."""
    return {_BY_REFERENCE: True, _BY_VALUE: False}.get(value_of(record, "DW_AT_calling_convention"))


def _needs_its_address(record: Entry) -> bool | None:
    """Apply the Itanium C++ ABI's rule for which classes are passed by their address.

    It goes by what the class itself declares, whatever its members are, and gives None where that leaves a doubt.
    """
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
    listed = descendants(method, "DW_TAG_formal_parameter", ())
    return [child for child in listed if not value_of(child, "DW_AT_artificial")]


def _reference(method: Entry) -> str | None:
    """The kind of reference that its first parameter is, if any."""
    kind = next(map(bare_type, _parameters(method)), None)
    return str(kind.tag) if kind is not None and "reference" in kind.tag else None


def _takes_own_class(method: Entry, record: Entry) -> bool:
    return _reference(method) is not None and bare_type(bare_type(_parameters(method)[0])) is record


def _runs_code(method: Entry) -> bool:
    return not value_of(method, "DW_AT_deleted") and value_of(method, "DW_AT_defaulted") != _DEFAULTED_IN_CLASS
