"""A binary whose tables are damaged costs names and frames, never the trace."""

import random
import time

import pytest
from support import totals

from c2sys.errors import UsageError
from c2sys.labels.compiler import compile_label
from c2sys.labels.syntax import parse_label
from c2sys.lookup.search import Search
from c2sys.symbols.binary import Binary
from c2sys.symbols.elf import ElfFile
from c2sys.symbols.inlining import inlined_sites
from c2sys.symbols.modules import Module, ModuleMap
from c2sys.symbols.tables import CODE
from c2sys.symbols.unwind import Walk

C_PROGRAM = "$CC -O2 -g -I$SRC $SRC/mail_queue.c -o prog"
WITH_DEBUG_FRAME = f"{C_PROGRAM} -fno-asynchronous-unwind-tables -fno-unwind-tables"
CXX_PROGRAM = "$CXX -O2 -pthread -I$SRC $SRC/exceptions.cc -o prog"
GO_PROGRAM = "go build -ldflags=-s -o prog $SRC/goroutines.go"
DWARF = ("info", "abbrev", "line", "aranges", "str", "rnglists", "loclists")


def damaged(image, section, seed):
    """Some bytes changed, most often near the start, where the headers are."""
    chance, image = random.Random(seed), bytearray(image)
    reach = min(section.size, chance.choice([16, 80, section.size, section.size]))
    for _ in range(chance.choice([1, 3, reach // 20 + 1])):
        image[section.offset + chance.randrange(reach)] = chance.choice([0, 0x7F, 0x80, 0xFF, chance.randrange(256)])
    return bytes(image)


def use_everything(binary, symbols):
    binary.prepare_unwinding()
    module = Module(binary, 0, "prog", (binary.elf.span,), True)
    Search(("main*",)).matches(module)
    for symbol in symbols:
        for address in (symbol.address, symbol.address + symbol.size // 2):
            walk = Walk(address, lambda number: 0x7000, lambda at, address=address: address if at < 0x7100 else None)
            assert all(module.frame_name(frame.address) for frame in walk.frames(ModuleMap([module])))
            binary.frame_rules.function_start(address)
            binary.line_at(address)
        inlined_sites(binary, symbol, time.monotonic() + 60)
        try:
            assert compile_label(parse_label("domain->name"), module, symbol, module)
        except UsageError as refusal:
            assert "\n" not in str(refusal)


@pytest.mark.parametrize(
    ("recipe", "name"),
    [
        *((CXX_PROGRAM, name) for name in (".eh_frame", ".eh_frame_hdr", ".symtab", ".strtab", ".dynsym")),
        *((C_PROGRAM, f".debug_{name}") for name in DWARF),
        (WITH_DEBUG_FRAME, ".debug_frame"),
        (GO_PROGRAM, ".gopclntab"),
    ],
    ids=lambda value: value if value.startswith(".") else "",
)
def test_any_damage_leaves_answers(lab, recipe, name):
    lab.build(recipe, *(["go"] if recipe == GO_PROGRAM else []))
    image = (lab.folder / "prog").read_bytes()
    whole = Binary(ElfFile.from_parts([(0, image)]), "prog")
    symbols = [symbol for symbol in whole.containing() if symbol.kind in CODE and symbol.size][-12:]
    assert any("main" in symbol.name for symbol in symbols)
    for seed in range(30):
        try:
            use_everything(
                Binary(ElfFile.from_parts([(0, damaged(image, whole.elf.section(name), seed))]), ""), symbols
            )
        except Exception as error:
            error.add_note(f"{name} was damaged with seed {seed}")
            raise


def overwrite(path, name, start, filling):
    section = ElfFile.open(str(path)).section(name)
    with open(path, "r+b") as file:
        file.seek(section.offset + start)
        file.write(filling * (section.size - start))


def paths(function):
    return {(*row["frames"], row["syscall"]): row["count"] for row in function["stacks"]}


@pytest.mark.parametrize(("name", "start", "filling"), [(".eh_frame", 0, b"\xff"), (".eh_frame_hdr", 12, b"\x7f")])
def test_a_tree_without_unwind_data_is_inferred_and_exact(lab, name, start, filling):
    lab.build(C_PROGRAM)
    whole = lab.function("--tree", "maintain")
    overwrite(lab.folder / "prog", name, start, filling)
    function = lab.function("--tree", "--profile", "maintain")
    assert totals(function) == totals(whole)
    assert paths(function) == paths(whole)


@pytest.mark.parametrize("seed", range(4))
def test_a_tree_survives_random_damage(lab, seed):
    lab.build(C_PROGRAM)
    program, whole = lab.folder / "prog", lab.function("maintain")
    program.write_bytes(damaged(program.read_bytes(), ElfFile.open(str(program)).section(".eh_frame"), seed))
    assert totals(lab.function("--tree", "maintain")) == totals(whole)
