"""Where a longjmp, an exception or a Go panic is about to land."""

from c2sys.arch import cpu
from c2sys.base.words import WORD_MASK
from c2sys.engines.interface import Hit, Role
from c2sys.linux import procfs
from c2sys.tracee.tasks import Space

_GO_LANDINGS = {Role.GO_RECOVERY: "runtime.deferreturn", Role.GO_EXIT: "runtime.goexit1"}


def destinations(space: Space, tid: int, hit: Hit) -> list[int]:
    if hit.role in _GO_LANDINGS:
        module = space.modules.at(hit.address)
        return (
            [module.bias + symbol.address for symbol in module.binary.named([_GO_LANDINGS[hit.role]])] if module else []
        )
    if hit.role is Role.LANDING_PAD:
        candidates = [hit.arguments[1] & cpu.code_address_mask]
    else:
        # glibc unwinds a cancelled thread towards a jump buffer, which it passes as the third argument.
        saved = space.memory.word(hit.arguments[2 if hit.role is Role.FORCED_UNWIND else 0] + cpu.jump_buffer_pc) or 0
        candidates = [unscramble(saved, pointer_guard(space, tid)), saved]
    return [address for address in candidates if space.modules.at(address)][:1]


def pointer_guard(space: Space, tid: int) -> int:
    """glibc scrambles a jump buffer with the second half of the kernel's random bytes. musl does not."""
    if space.pointer_guard is None:
        space.pointer_guard = space.memory.word(procfs.auxiliary_vector(tid).get(procfs.AT_RANDOM, 0) + 8) or 0
    return space.pointer_guard


def unscramble(value: int, guard: int) -> int:
    bits = cpu.jump_buffer_rotation
    return ((value >> bits | value << 64 - bits) & WORD_MASK ^ guard) & cpu.code_address_mask
