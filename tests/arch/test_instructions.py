"""Moving instructions, checked against an independent disassembler. Both CPUs are tested on either."""

import ctypes
import random
import struct

import capstone
import pytest

from c2sys.arch.aarch64.cpu import LINK, PC
from c2sys.arch.aarch64.instructions import INSTRUCTIONS as AARCH64
from c2sys.arch.code import COPY_SIZE, Flow, ProbePoint
from c2sys.arch.x86_64.instructions import INSTRUCTIONS as X86_64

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


@pytest.mark.parametrize("register", [0, 3, 30])
def test_aarch64_emulates_a_call_through_a_register(register):
    """Too few words are a blr for chance to find one."""
    code = struct.pack("<I", 0xD63F0000 | register << 5)
    assert check_aarch64(code, next(ARM.disasm(code, SITE))) == "emulated"


def check_aarch64(code, original):
    displaced, name = AARCH64.displace(code, SITE), original.mnemonic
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
        registers = (ctypes.c_uint64 * 34)(*range(ROOM, ROOM + 34 * 4, 4))
        displaced.emulate(registers, AddressesAsContents())
        assert (registers[PC], registers[LINK]) == (ROOM + 4 * int(original.op_str[1:]), SITE + 4)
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
        ("0f8510000000", [f"jne {ROOM + 7:#x}"]),
        ("e310", [f"jrcxz {ROOM + 7:#x}"]),
        ("ff542408", [f"push {SITE + 4:#x}", "mov dword ptr [rsp + 4], 0", "jmp qword ptr [rsp + 0x10]"]),
        ("ffd0", [f"push {SITE + 2:#x}", "mov dword ptr [rsp + 4], 0", "jmp rax"]),
    ],
)
def test_x86_64_copies(code, expected):
    copy = X86_64.displace(bytes.fromhex(code), SITE).copy_to(ROOM)
    found = [f"{each.mnemonic} {each.op_str}" for each in X86.disasm(copy.code, ROOM, len(expected))]
    assert found == expected and len(copy.code) <= COPY_SIZE


def test_x86_64_refuses_a_copy_that_cannot_reach_its_operand():
    assert X86_64.displace(bytes.fromhex("488b0510000000"), SITE).copy_to(SITE + 2**32) is None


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
    assert X86_64.cheap_uprobe(bytes.fromhex(code), SITE) == point


@pytest.mark.parametrize(
    ("code", "expected"), [("31c0 ffc0 75fc", True), ("31c0 ffc0 75fa", False), ("31c0 ffc0 e9f9ffffff", True)]
)
def test_a_jump_into_the_slide_is_seen(code, expected):
    raw = bytes.fromhex(code)
    targets = [*X86_64.far_references(raw, SITE).targets, *(target for _, target in X86_64.short_jumps(raw, SITE))]
    assert any(SITE < target <= SITE + 4 for target in targets) == expected


def test_aarch64_branches_are_decoded_as_the_disassembler_does():
    generator, seen = random.Random(2), set()
    for _ in range(30_000):
        code = struct.pack("<I", generator.getrandbits(32))
        if original := next(ARM.disasm(code, SITE), None):
            (found,), name = AARCH64.decode(code, SITE), original.mnemonic
            is_direct = name in ("b", "bl", "cbz", "cbnz", "tbz", "tbnz") or name.startswith(("b.", "bc."))
            assert found.target % 2**64 == (target_of(original) if is_direct else 0), original
            seen.add(found.flow)
    assert seen >= {Flow.NEXT, Flow.CALL, Flow.BRANCH, Flow.JUMP}


@pytest.mark.parametrize(
    ("code", "expected", "constant"),
    [
        (0x94000010, ["ldr x30", "b"], SITE + 4),  # bl
        (0xD63F0060, ["ldr x30", "br x3"], SITE + 4),  # blr x3
        (0x90000021, ["ldr x1", "b"], SITE + 0x4000),  # adrp x1
        (0x18000042, ["ldr x2", "ldr w2", "b"], SITE + 8),  # ldr w2, a literal
    ],
)
def test_aarch64_copies_of_instructions_that_use_their_address(code, expected, constant):
    copy = AARCH64.displace(struct.pack("<I", code), SITE).copy_to(ROOM)
    found = list(ARM.disasm(copy.code[:-8], ROOM))
    assert [f"{each.mnemonic} {each.op_str}".split(",")[0].split(" #")[0] for each in found] == expected
    assert (target_of(found[0]), int.from_bytes(copy.code[-8:], "little")) == (ROOM + len(copy.code) - 8, constant)


@pytest.mark.parametrize(
    ("instructions", "register", "disassembler", "expected"),
    [
        (X86_64, 9, X86, ["cmp r8d, 0x38", "je 0x12", "cmp r8d, 0x1b3", "jne 0x13", "int3 "]),
        (AARCH64, 8, ARM, ["cmp w8, #0x38", "b.eq #0x10", "cmp w8, #0x1b3", "b.ne #0x14", "brk #0"]),
    ],
)
def test_a_gate_traps_for_its_values_only(instructions, register, disassembler, expected):
    code, trap = instructions.gate(register, (56, 435))
    found = list(disassembler.disasm(code, 0))
    assert ([f"{each.mnemonic} {each.op_str}" for each in found], trap) == (expected, found[-1].address)


def test_aarch64_code_goes_on_after_a_brk():
    """Otherwise the syscall that follows one in glibc's _exit would be doubtful, and every process slow to trace."""
    assert list(AARCH64.sweep(struct.pack("<2I", 0xD4207D00, 0xD4000001), SITE).flows) == [Flow.CALL, Flow.SYSCALL]
