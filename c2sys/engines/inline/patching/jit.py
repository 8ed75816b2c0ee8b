"""Deciding who may make code at run time without the calls of the process being followed with ptrace.

The dynamic loader announces what it maps. The compilers here emit no syscall instruction, and call the C library for
all that they need of the kernel. That was checked in the sources of V8 10.2, HotSpot 17 and PCRE2 10.42. libffi, which
Python's ctypes loads, makes only trampolines.
"""

import struct

from c2sys.arch import cpu
from c2sys.engines.code.listing import listing_around
from c2sys.linux.memory import Memory
from c2sys.linux.procfs import Mapping
from c2sys.symbols.binary import Binary, per_binary
from c2sys.symbols.modules import Module
from c2sys.tracee.libraries import is_loader

# A symbol of V8, and one of HotSpot.
_VIRTUAL_MACHINES = ("_ZN2v82V810GetVersionEv", "gHotSpotVMStructs")
_PCRE_CHUNK = 1 << 16
_MOST_PCRE_BLOCKS = 1 << 14
_MALLOC_FOOT, _LARGEST_MALLOC_HEAP = 96, 1 << 16


def is_trusted_maker(module: Module, caller: int) -> bool:
    """Say whether code that this module maps needs no following. A static program is a loader, but not only that."""
    if _is_libffi(module):
        return _is_own_call(module.binary, caller - module.bias)
    return (is_loader(module) and not module.is_executable) or _is_virtual_machine(module.binary) or _is_pcre(module)


def is_trusted_code(mapping: Mapping, modules: list[Module], memory: Memory) -> bool:
    """Say whether a mapping from before the attach needs no following, though nobody saw who made it."""
    if mapping.inode or mapping.path == "[stack]":
        return False
    if any(_is_virtual_machine(module.binary) for module in modules):
        return True
    if any(map(_is_libffi, modules)) and _holds_malloc_chunks(mapping, memory):
        return True
    return any(map(_is_pcre, modules)) and _holds_pcre_blocks(mapping, memory)


@per_binary
def _is_virtual_machine(binary: Binary) -> bool:
    return bool(binary.named(_VIRTUAL_MACHINES))


def _is_pcre(module: Module) -> bool:
    return module.name.startswith("libpcre2-")


def _is_libffi(module: Module) -> bool:
    return module.name.startswith(("libffi.", "libffi-"))


def _is_own_call(binary: Binary, return_address: int) -> bool:
    """Say whether a call names its function. libffi makes the program's calls, of mmap too, through a register."""
    listing = listing_around(binary, return_address)
    if not (listing and (index := listing.index_at(return_address))):
        return False
    call = cpu.instructions.decode(listing.code_of(index - 1), listing.starts[index - 1])[0]
    return bool(call.target) or call.length > cpu.instructions.jump_length


def _holds_malloc_chunks(mapping: Mapping, memory: Memory) -> bool:
    """Say whether a mapping is the heap of libffi's allocator. The second word of each chunk has its size."""
    chunk = mapping.start
    while chunk < mapping.end - _MALLOC_FOOT and mapping.end - mapping.start <= _LARGEST_MALLOC_HEAP:
        if not (size := (memory.word(chunk + 8) or 0) & -8):
            return False
        chunk += size
    return memory.word(mapping.start) == 0 and mapping.end - _MALLOC_FOOT <= chunk < mapping.end


def _holds_pcre_blocks(mapping: Mapping, memory: Memory) -> bool:
    """Say whether a mapping consists of chunks of PCRE2's allocator. The kernel joins neighbouring ones.

    Each block starts with its size and that of the block before. A last header, of size 1, ends each chunk.
    """
    end = mapping.end
    while end > mapping.start:
        start = _start_of_chunk(end, memory)
        if start is None or (end - start) % _PCRE_CHUNK:
            return False
        end = start
    return end == mapping.start


def _start_of_chunk(end: int, memory: Memory) -> int | None:
    block = end - 16
    size, before = struct.unpack("QQ", memory.read(block, 16).ljust(16, b"\0"))
    if size != 1 or not before:
        return None
    for _ in range(_MOST_PCRE_BLOCKS):
        block -= before
        before = memory.word(block + 8) if block > 0 else None
        if not before:
            return None if before is None else block
    return None
