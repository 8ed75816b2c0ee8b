"""The compiled Python hook as a binary. It is mapped from no file, but is probed and unwound like any module."""

import os
from functools import cache

from c2sys.arch import cpu
from c2sys.errors import Error
from c2sys.linux.memory import Memory
from c2sys.linux.procfs import Mapping
from c2sys.symbols.binary import Binary
from c2sys.symbols.elf import BadElf, ElfFile

# What stands in place of its path.
HOOK = "[c2sys]"
_SIGNATURE_SIZE = 128
_START = b"c2sys agent for Python "


@cache
def hook_binary() -> Binary:
    path = os.path.join(os.path.dirname(__file__), "..", "python", f"hook.{cpu.name}.elf")
    try:
        return Binary(ElfFile.open(path), HOOK)
    except (OSError, BadElf):
        raise Error(f"cannot trace: {os.path.abspath(path)} is missing or damaged; reinstall c2sys") from None


@cache
def hook_symbols() -> dict[str, int]:
    return {symbol.name: symbol.address for symbol in hook_binary().containing()}


def hook_code() -> range:
    """Return where its code is mapped, less its bias."""
    return range(hook_symbols()["signature"], hook_symbols()["hook_data"])


def is_hook(binary: Binary) -> bool:
    return binary.path == HOOK


def hook_bias(mapping: Mapping, memory: Memory) -> int | None:
    """Return the hook's bias, if this mapping is its code, in the version that c2sys has."""
    is_signed = mapping.executable and not mapping.inode and has_signature(memory, mapping.start)
    return mapping.start - hook_code().start if is_signed else None


def hook_signature() -> bytes:
    """Return the bytes with which its code begins."""
    return hook_binary().elf.read(hook_code().start, _SIGNATURE_SIZE)


def unsigned_hook_code() -> bytes:
    """Return its code with no version in the signature, so that it is known for c2sys's, and yet is not used."""
    code = hook_binary().elf.read(hook_code().start, len(hook_code()))
    return _START.ljust(_SIGNATURE_SIZE, b"\0") + code[_SIGNATURE_SIZE:]


def has_signature(memory: Memory, address: int) -> bool:
    found = memory.read(address, _SIGNATURE_SIZE)
    return found.startswith(_START) and found == hook_signature()
