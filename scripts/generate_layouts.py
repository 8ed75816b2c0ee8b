"""Write the ctypes structures that mirror the engines' C: python scripts/generate_layouts.py. `make engines` does it.

They are read from the DWARF that clang makes of each header. Only the number of registers differs by CPU.
"""

import io
import re
import subprocess
import sys
from collections.abc import Iterator
from itertools import groupby
from textwrap import wrap

from build_engines import PACKAGE, TOOLCHAIN
from elftools.dwarf.die import DIE
from elftools.elf.elffile import ELFFile

CORE, AGENT = "engines/core/state.h", "engines/inline/agent/agent.h"
EXPLAINING, HOOK = "engines/inline/explaining/explaining.h", "python/hook.h"
# What Python needs of offsets.h, which has macros so that the assembly can use it too.
_MACROS = ("WORKSPACE_BITS", "WORKSPACE_OFFSET", "THREAD_POINTER_MIX")
_INCLUDES = ("-Iengines/core", "-Iengines/inline/agent", "-Iarch/x86_64")
_RECORDS = {"DW_TAG_structure_type": "Structure", "DW_TAG_union_type": "Union"}
_SIGNED = (5, 6)  # DW_ATE_signed and DW_ATE_signed_char.


def _definitions(header: str) -> list[DIE]:
    """Return the header's own structures, unions and enumerations, in the order of its text."""
    flags = ["-target", "x86_64-linux-none", "-ffreestanding", "-gdwarf-4", "-fno-eliminate-unused-debug-types"]
    command = [TOOLCHAIN / "clang", *flags, *_INCLUDES, "-w", "-c", "-xc", header, "-o", "-"]
    dwarf = ELFFile(io.BytesIO(subprocess.check_output(command, cwd=PACKAGE))).get_dwarf_info()
    unit = next(dwarf.iter_CUs())
    files = [entry.name.decode() for entry in dwarf.line_program_for_CU(unit)["file_entry"]]
    types = [die for die in unit.get_top_DIE().iter_children() if die.tag in (*_RECORDS, "DW_TAG_enumeration_type")]
    own = [die for die in types if header.endswith("/" + files[_value(die, "decl_file") - 1].rpartition("/")[2])]
    return sorted(own, key=lambda die: _value(die, "decl_line"))


def _value(die: DIE, attribute: str) -> int:
    return die.attributes[f"DW_AT_{attribute}"].value


def _name(die: DIE) -> str:
    return die.attributes["DW_AT_name"].value.decode() if "DW_AT_name" in die.attributes else ""


def _class_name(die: DIE) -> str:
    return _name(die).title().replace("_", "")


def _ctype(owner: DIE, own: set[str]) -> str:
    """Return the Python for the type of a member. A structure not among `own` is the core's, or an area."""
    die = owner.get_DIE_from_attribute("DW_AT_type")
    if die.tag == "DW_TAG_array_type":
        return f"{_ctype(die, own)} * {_value(next(die.iter_children()), 'count')}"
    if _name(die) == "registers":
        return "c_uint64 * cpu.probe_register_count"
    if die.tag in _RECORDS:
        return _class_name(die) if _name(die) in {*own, "area"} else f"core.{_class_name(die)}"
    if die.tag == "DW_TAG_base_type":
        return f"c_{'' if _value(die, 'encoding') in _SIGNED else 'u'}int{8 * _value(die, 'byte_size')}"
    return "c_uint64" if die.tag == "DW_TAG_pointer_type" else _ctype(die, own)


def _members(record: DIE, own: set[str]) -> Iterator[tuple[str, str]]:
    for member in record.iter_children():
        if "DW_AT_alignment" in member.attributes:  # ctypes cannot be told of it, so the gap becomes a field.
            yield f"c_uint8 * {_value(member, 'data_member_location') - _end_of_member_before(member)}", "_alignment"
        yield _ctype(member, own), _name(member)


def _end_of_member_before(member: DIE) -> int:
    siblings = list(member.get_parent().iter_children())
    before = siblings[siblings.index(member) - 1]
    array = before.get_DIE_from_attribute("DW_AT_type")
    item = array.get_DIE_from_attribute("DW_AT_type")
    while "DW_AT_byte_size" not in item.attributes:
        item = item.get_DIE_from_attribute("DW_AT_type")
    size = _value(next(array.iter_children()), "count") * _value(item, "byte_size")
    return _value(before, "data_member_location") + size


def _python(die: DIE, own: set[str]) -> str:
    if die.tag in _RECORDS:
        runs = groupby(_members(die, own), lambda member: member[0])
        groups = [f'({kind}, "{names}")' for kind, run in runs for names in wrap(" ".join(name for _, name in run), 90)]
        return f"class {_class_name(die)}({_RECORDS[die.tag]}):\n    _fields_ = fields({', '.join(groups)})\n"
    values = {_name(each): _value(each, "const_value") for each in die.iter_children()}
    if not _name(die):
        return "".join(f"{name} = {value}\n" for name, value in values.items())
    assert list(values.values()) == list(range(len(values))), "a named enum must count from 0"
    names = " ".join(f'"{line}"' for line in wrap(" ".join(values), 110, drop_whitespace=False))
    return f'{_class_name(die)} = enum.IntEnum("{_class_name(die)}", {names}, start=0)\n'


def layout(header: str) -> str:
    definitions = [die for die in _definitions(header) if _name(die) != "registers"]
    parts = [
        _python(die, set(map(_name, definitions))) for die in sorted(definitions, key=lambda die: bool(_name(die)))
    ]
    if header == AGENT:
        macros = (PACKAGE / header).with_name("offsets.h").read_text()
        parts.insert(0, "".join(f"{name} = {re.findall(f'#define {name} (.+)', macros)[0]}\n" for name in _MACROS))
        imports = "\nfrom c2sys.arch import cpu\nfrom c2sys.engines.core import layout as core\n"
    elif header == EXPLAINING:
        imports = "\nfrom c2sys.engines.inline.agent.layout import Area\n"
    else:
        imports = "\n"
    imports += "from c2sys.base.words import fields\n\n"
    body = "".join(parts)
    used = sorted(set(re.findall(r"\b(?:Structure|Union|c_u?int\d+)\b", body)))
    title = f"Generated by scripts/generate_layouts.py from {header.rpartition('/')[2]}, which explains each field."
    source = f'"""{title}"""\n\nimport enum\nfrom ctypes import {", ".join(used)}\n{imports}{body}'
    for step in (["check", "--select", "I", "--fix", "-q"], ["format"]):
        source = subprocess.check_output(
            [sys.executable, "-m", "ruff", *step, "-"], input=source, text=True, cwd=PACKAGE
        )
    return source


if __name__ == "__main__":
    for each in (CORE, AGENT, EXPLAINING, HOOK):
        (PACKAGE / each).with_name("layout.py").write_text(layout(each))
