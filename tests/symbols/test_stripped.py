"""Programs without symbols: their frames, and MODULE+0xOFFSET as a FUNC."""

from collections import Counter
from subprocess import PIPE

import pytest
from support import IS_ROOT, assert_refused, read_line, totals, warnings, x86_only

from c2sys.linux import procfs
from c2sys.lookup.addresses import function_starting_at
from c2sys.symbols.binary import Binary
from c2sys.symbols.elf import ElfFile
from c2sys.symbols.stripped import stripped_advice

NO_UNWIND_DATA = "-fno-asynchronous-unwind-tables -fno-unwind-tables"
PARANOIA = procfs.setting("kernel.perf_event_paranoid")


def binary_at(path):
    return Binary(ElfFile.open(str(path)), str(path))


def build_stripped(lab, flags="", source="unnamed.c"):
    """Returns the address of each symbol that it had."""
    lab.build(f"$CC -O2 {flags} -I$SRC $SRC/{source} -o whole && $OBJCOPY --strip-all whole prog")
    return {symbol.name: symbol.address for symbol in binary_at(lab.folder / "whole").containing()}


@pytest.mark.parametrize("flags", ["", "-no-pie", NO_UNWIND_DATA])
def test_a_module_and_an_offset_are_a_func(each_lab, flags):
    func = f"prog+{build_stripped(each_lab, flags)['target']:#x}"
    function = each_lab.function("-e", "getppid", func)
    assert (function["name"], function["calls"], totals(function)) == (func, 5, {"getppid": 20})


def test_an_unnamed_function_is_one_frame(lab):
    addresses = build_stripped(lab)
    target, helper = (f"prog+{addresses[name]:#x}" for name in ("target", "helper"))
    report = lab.trace("--tree", "-e", "getppid", target)
    (stack,) = report["functions"][0]["stacks"]
    assert (stack["frames"], stack["count"]) == ([target, helper, "getppid"], 20)
    assert warnings(report) == {"stripped"} and "prog is stripped" in lab.text


@pytest.mark.skipif(PARANOIA is None or (PARANOIA > 2 and not IS_ROOT), reason="perf events are unavailable")
def test_an_unnamed_function_is_one_frame_of_a_profile(lab):
    addresses = build_stripped(lab, source="burner.c")
    report = lab.trace("--profile", f"prog+{addresses['target']:#x}")
    frames = Counter(frame for row in report["profile"]["stacks"] for frame in row["frames"])
    assert frames[f"prog+{addresses['inner_work']:#x}"] and "stripped" in warnings(report)


@pytest.mark.parametrize("flags", ["", "-O0", NO_UNWIND_DATA])
def test_no_other_byte_of_the_code_is_taken_for_a_function(lab, flags):
    addresses = build_stripped(lab, flags)
    binary = binary_at(lab.folder / "prog")
    text = binary.elf.section(".text")
    accepted = {at for at in range(text.address, text.address + text.size) if function_starting_at(binary, at)}
    functions = {at for name, at in addresses.items() if not name.endswith(".cold")}
    assert {addresses["target"], addresses["helper"]} <= accepted <= functions


def test_an_offset_inside_a_function_is_refused_with_its_start(lab):
    start = build_stripped(lab)["target"]
    result = lab.c2sys(f"prog+{start + 1:#x}", "--", "./prog")
    assert_refused(result, "inside a function", f"try prog+{start:#x}")
    assert result.stdout == "done\n"


@x86_only
@pytest.mark.parametrize("program", ["prog", "whole"])
def test_a_cold_part_is_refused(lab, program):
    cold = build_stripped(lab)["target.cold"]
    assert_refused(lab.c2sys(f"{program}+{cold:#x}", "--", f"./{program}"), "never called")


def test_an_offset_means_only_the_file_of_that_name(lab):
    lab.build(
        "echo 'int twin(void) { return 1; }' | $CC -shared -fPIC -x c - -o g++ && cp g++ g++.so && "
        "$CC -O2 -I$SRC $SRC/unnamed.c -Wl,--no-as-needed ./g++ ./g++.so -o prog"
    )
    (twin,) = binary_at(lab.folder / "g++").named(["twin"])[:1]
    listed = lab.c2sys("-l", f"g+++{twin.address:#x}", "--", "./prog").stdout
    assert [line.split()[1:] for line in listed.splitlines()[1:]] == [["g++", "twin"]]


def test_the_advice_suits_the_binary(lab):
    build_stripped(lab, "-Wl,--build-id=none")
    assert stripped_advice(binary_at(lab.folder / "whole")) is None
    own = stripped_advice(binary_at(lab.folder / "prog"))
    assert "unstripped build" in own and "--debuginfod" not in own
    build_stripped(lab, "-Wl,--build-id")
    packaged = stripped_advice(Binary(ElfFile.open(str(lab.folder / "prog")), "/usr/bin/prog"))
    assert "dbgsym" in packaged and "--debuginfod" in packaged


def test_a_stripped_program_is_named_while_it_still_runs(lab):
    lab.compile("on_demand.c", "-O2 -s")
    tracer = lab.spawn(lab.command_line("target", "--", "./prog"), stderr=PIPE)
    assert read_line(tracer.stderr).startswith("c2sys: tracing")
    assert read_line(tracer.stderr).startswith("c2sys: hint: prog is stripped")
