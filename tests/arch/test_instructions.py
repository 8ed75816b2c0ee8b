"""Moving instructions, checked against an independent disassembler. Both CPUs are tested on either."""

import ctypes
import random
import struct

import capstone
import pytest

from c2sys.arch.aarch64 import LINK, PC, Aarch64
from c2sys.arch.interface import COPY_SIZE, ProbePoint
from c2sys.arch.x86_64 import X86_64

SITE, ROOM = 0x7000_1000, 0x7002_0F00
ARM = capstone.Cs(capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM)
X86 = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)


class AddressesAsContents:
    def word(self, address, size):
        return address % (1 << 8 * size)


def target_of(instruction):
    return int(instruction.op_str.rpartition("#")[2], 0) % 2**64


def test_aarch64_keeps_the_meaning_of_random_instructions():
    generator, seen = random.Random(1), set()
    for _ in range(30_000):
        code = struct.pack("<I", generator.getrandbits(32))
        if original := next(ARM.disasm(code, SITE), None):
            seen.add(check_aarch64(code, original))
    assert seen == {"emulated", "conditional", "copied", "refused"}


def check_aarch64(code, original):
    displaced, name = Aarch64().displace(code, SITE), original.mnemonic
    is_literal = name in ("ldr", "ldrsw", "prfm") and "[" not in original.op_str
    if displaced is None:
        assert (is_literal and original.op_str[0] in "sdq") or name.startswith("blra")
        return "refused"
    if (name in ("b", "bl", "adr", "adrp") and "[" not in original.op_str) or is_literal:
        registers = (ctypes.c_uint64 * 34)()
        displaced.emulate(registers, AddressesAsContents())
        if name in ("b", "bl"):
            assert (registers[PC], registers[LINK]) == (target_of(original), (SITE + 4) * (name == "bl"))
        elif name != "prfm" and "zr" not in original.op_str:
            assert (registers[code[0] & 31], registers[PC]) == (target_of(original), SITE + 4)
        return "emulated"
    if name == "blr":
        return "emulated"
    first, *jumps = ARM.disasm(displaced.copy_to(ROOM).code, ROOM)
    if name.startswith(("b.", "bc.", "cbz", "cbnz", "tbz", "tbnz")):
        assert (first.mnemonic, first.op_str.rpartition("#")[0]) == (name, original.op_str.rpartition("#")[0])
        assert [*map(target_of, (first, *jumps))] == [ROOM + 8, SITE + 4, target_of(original)]
        return "conditional"
    assert (first.mnemonic, first.op_str, [*map(target_of, jumps)]) == (name, original.op_str, [SITE + 4])
    return "copied"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("55", ["push rbp"]),
        ("488b0510000000", [f"mov rax, qword ptr [rip - {ROOM - SITE - 0x10:#x}]"]),
        ("0f8510000000", [f"jne {ROOM + 16:#x}"]),
        ("e310", [f"jrcxz {ROOM + 16:#x}"]),
        ("ff542408", ["push qword ptr [rip + 7]", "jmp qword ptr [rsp + 0x10]"]),
        ("ffd0", ["push qword ptr [rip + 2]", "jmp rax"]),
    ],
)
def test_x86_64_copies(code, expected):
    copy = X86_64().displace(bytes.fromhex(code), SITE).copy_to(ROOM)
    found = [f"{each.mnemonic} {each.op_str}" for each in X86.disasm(copy.code, ROOM, len(expected))]
    assert found == expected and len(copy.code) <= COPY_SIZE


def test_x86_64_refuses_a_copy_that_cannot_reach_its_operand():
    assert X86_64().displace(bytes.fromhex("488b0510000000"), SITE).copy_to(SITE + 2**32) is None


@pytest.mark.parametrize(
    ("code", "point"),
    [
        ("55", ProbePoint(0, 0)),  # push
        ("f30f1efa 4883ec18 e800010000", ProbePoint(8, 24)),  # endbr64; sub rsp; call
        ("488b07 55", ProbePoint()),  # A load that may fault comes first.
        ("31c0 c3", ProbePoint()),
    ],
)
def test_where_a_uprobe_may_slide(code, point):
    assert X86_64().cheap_probe(bytes.fromhex(code), SITE) == point


@pytest.mark.parametrize(
    ("code", "expected"), [("31c0 ffc0 75fc", True), ("31c0 ffc0 75fa", False), ("31c0 ffc0 e9f9ffffff", True)]
)
def test_a_jump_into_the_slide_is_seen(code, expected):
    assert X86_64().may_jump_between(bytes.fromhex(code), SITE, SITE, SITE + 4) == expected
