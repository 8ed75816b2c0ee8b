"""A label is right or refused, whatever the signature. C2SYS_TEST_SEEDS=20 tries more programs.

One run of c2sys tries one expression, and a program here has hundreds. So the test itself stops the program at each
function, and follows there every recipe that c2sys compiles.
"""

import os
import re
import shlex
import signal
from contextlib import closing, suppress
from pathlib import Path

import pytest
from signatures import C, Cxx, Go, Rust
from support import MACHINE

from c2sys.arch import cpu
from c2sys.errors import UsageError
from c2sys.labels.compiler import compile_local
from c2sys.labels.syntax import parse_label
from c2sys.linux import ptrace
from c2sys.linux.memory import Memory
from c2sys.symbols.binary import Binary
from c2sys.symbols.elf import ElfFile
from c2sys.symbols.tables import CODE

SEEDS = range(int(os.environ.get("C2SYS_TEST_SEEDS", 1)))
FUNCTIONS = 16
CLANG = f"--target={MACHINE}-linux-gnu -w -g"
# The language, the command, and whether every integer parameter of a plain function must have a label.
BUILDS = {
    "gcc-O0": (C, "$CC -w -Wno-psabi -g", True),
    "gcc-O2": (C, "$CC -w -Wno-psabi -g -O2", False),
    "clang-O0": (C, f"clang {CLANG}", True),
    "clang-O2": (C, f"clang {CLANG} -O2", False),
    "g++-O0": (Cxx, "$CXX -std=c++17 -w -Wno-psabi -g", True),
    "g++-O2": (Cxx, "$CXX -std=c++17 -w -Wno-psabi -g -O2", False),
    "clang++-O0": (Cxx, f"clang++ -std=c++17 {CLANG}", True),
    "clang++-O2": (Cxx, f"clang++ -std=c++17 {CLANG} -O2", False),
    "rustc-O0": (Rust, "rustc -A warnings --edition 2021 -g", True),
    "rustc-O3": (Rust, "rustc -A warnings --edition 2021 -g -O", False),
    "go-N": (Go, "go build -gcflags='-N -l'", True),
    "go": (Go, "go build", True),
}


class Debugged:
    """A real process, run from one address to the next."""

    def __init__(self, lab):
        self._process = lab.spawn(["sh", "-c", "echo; read line; exec ./prog"])
        self.pid = self._process.pid
        self._process.stdout.readline()
        ptrace.request(ptrace.SEIZE, self.pid, 0, ptrace.binding.PTRACE_O_TRACEEXEC)
        self._process.stdin.write(b"\n")
        os.waitpid(self.pid, 0)
        self.memory = Memory(self.pid)
        self.start = int(Path(f"/proc/{self.pid}/maps").read_text().partition("-")[0], 16)

    def run_to(self, address):
        saved, number = self.memory.read(address, len(cpu.trap)), 0
        self.memory.write(address, cpu.trap)
        while number != signal.SIGTRAP:
            ptrace.request(ptrace.CONT, self.pid, 0, number)
            _, status = os.waitpid(self.pid, 0)
            assert os.WIFSTOPPED(status)
            number = os.WSTOPSIG(status)
        self.memory.write(address, saved)
        registers = ptrace.registers(self.pid)
        registers[cpu.pc] = address
        ptrace.set_registers(self.pid, registers)
        return registers

    def close(self):
        self.memory.close()


def symbol_of(binary, function):
    """Go has a wrapper, too, for each instance of a generic function."""
    found = [symbol for symbol in binary.containing(function.name.encode()) if symbol.kind in CODE]
    return min(found, key=lambda symbol: ("go.shape" not in symbol.name, ".cold" in symbol.name))


def labels_of(function, binary, process, is_optimised=False):
    symbol, recipes, found = symbol_of(binary, function), {}, {}
    for expression in function.answers:
        with suppress(UsageError):
            recipes[expression] = compile_local(binary, symbol, *parse_label(expression))
    address = process.start - binary.elf.span[0] + symbol.address
    for at_return in (False, True):
        registers = process.run_to(address)
        address = cpu.return_address(registers, process.memory)
        for expression, recipe in recipes.items():
            # An optimised caller need not store a member that the function never reads.
            may_be_unset = is_optimised and recipe.loads and "." in expression and expression not in function.used
            if recipe.at_return == at_return and (at_return or not may_be_unset):
                found[expression] = recipe.evaluate(registers, process.memory)
    return found


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("build", BUILDS)
def test_a_label_is_right_or_refused(lab, build, seed):
    language, command, is_complete = BUILDS[build]
    # There, unoptimised clang leaves an unused large record out of the DWARF, and in C nothing shows that it has.
    uses_all = MACHINE == "aarch64" and build in ("clang-O0", "clang++-O0")
    program, source = language(f"{build} {seed}", FUNCTIONS, uses_all), f"prog.{language.suffix}"
    tools = re.findall(r"^[a-z+]+", command)
    lab.build(f"printf %s {shlex.quote(program.source)} >{source} && {command} -o prog {source}", *tools)
    binary = Binary(ElfFile.open(str(lab.folder / "prog")), str(lab.folder / "prog"))
    assert any(function.is_plain and function.answers for function in program.functions)
    answered = 0
    with closing(Debugged(lab)) as process:
        for function in program.functions:
            found = labels_of(function, binary, process, is_optimised=not is_complete)
            assert found == {expression: function.answers[expression] for expression in found}, function.name
            if is_complete and function.is_plain:
                assert {name for name in function.answers if name[0] == "p"} <= set(found), function.name
            answered += len(found)
    assert answered > FUNCTIONS
