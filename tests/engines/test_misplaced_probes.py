"""A probe counts only the function that it stands for, and a watch is only on the real function of its name."""

import pytest
from support import per_call, warnings

from c2sys.lookup.watches import watches_in
from c2sys.symbols.binary import Binary
from c2sys.symbols.elf import ElfFile

OWN_PROGRAMS = {
    "local": "$CC -DLINKAGE=static",
    "exported": "$CC -DLINKAGE= -rdynamic",
    "static-local": "$CC -DLINKAGE=static -static",
    "static-global": "$CC -DLINKAGE= -static -Wl,--allow-multiple-definition",
    "musl-static": "musl-gcc -DLINKAGE= -static",
}
LIBC_WATCHES = {"ptrace", "prctl", "clone", "syscall", "sigaction", "signal mask", "longjmp"}


def build(lab, compiler, source):
    tools = [compiler.split()[0]] if not compiler.startswith("$") else []
    lab.build(f"{compiler} -O2 -w -fno-builtin -I$SRC $SRC/{source} -o prog", *tools)


def watched(path):
    binary = Binary(ElfFile.open(str(path)), str(path))
    return binary, watches_in(binary)


def test_a_probe_never_slides_onto_another_way_in(each_lab):
    each_lab.compile("second_entries.c")
    functions = each_lab.trace("into_*")["functions"]
    assert [per_call(function) for function in functions] == [{1: 3}] * 6


@pytest.mark.parametrize("kind", ["local", "musl-static"])
def test_namesakes_of_watched_functions_change_nothing(each_lab, kind):
    build(each_lab, OWN_PROGRAMS[kind], "namesakes.c")
    report = each_lab.trace("target")
    assert (per_call(report["functions"][0]), warnings(report)) == ({1: 5}, set())


@pytest.mark.parametrize("kind", OWN_PROGRAMS)
def test_no_namesake_is_watched(lab, kind):
    build(lab, OWN_PROGRAMS[kind], "namesakes.c")
    binary, watches = watched(lab.folder / "prog")
    table, target = binary.named(["own"])[0], binary.named(["target"])[0]
    # They lie just before it, 16 bytes apart.
    own = {symbol.address for symbol in binary.containing() if 0 < target.address - symbol.address <= 2 * table.size}
    assert len(own) >= table.size // 8 and not own & watches.keys()


@pytest.mark.parametrize("compiler", ["$CC -static", "$CC -static-pie", "musl-gcc -static -Wl,--gc-sections"])
def test_a_static_libc_is_watched(lab, compiler):
    build(lab, compiler, "watched_names.c")
    assert {watch.title for watch in watched(lab.folder / "prog")[1].values()} >= LIBC_WATCHES


def test_a_sanitizers_interceptors_are_not_watched(lab):
    build(lab, "$CC -fsanitize=address -static-libasan", "watched_names.c")
    titles = {watch.title for watch in watched(lab.folder / "prog")[1].values()}
    assert "leak check" in titles and not titles & LIBC_WATCHES
