"""longjmp, and the cancellation of a thread, which glibc ends with one."""

from functools import partial

from c2sys.arch import cpu
from c2sys.base.words import WORD_MASK
from c2sys.linux import procfs
from c2sys.linux.memory import Memory
from c2sys.runtimes.interface import Hit, Jump, Runtime, Scene


def pointer_guard(tid: int, memory: Memory) -> int:
    """glibc scrambles a jump buffer with the second half of the kernel's random bytes. musl does not."""
    return memory.word(procfs.auxiliary_vector(tid).get(procfs.AT_RANDOM, 0) + 8) or 0


def _destinations(argument: int, scene: Scene, hit: Hit) -> list[int]:
    saved, bits = scene.memory.word(hit.arguments[argument] + cpu.jump_buffer_pc) or 0, cpu.jump_buffer_rotation
    rotated = (saved >> bits | saved << 64 - bits) & WORD_MASK
    unscrambled = (rotated ^ pointer_guard(scene.tid, scene.memory)) & cpu.code_address_mask
    return [address for address in (unscrambled, saved) if scene.modules.at(address)][:1]


def _jump(title: str, symbols: tuple[str, ...], argument: int) -> Jump:
    return Jump(title=title, symbols=symbols, destinations=partial(_destinations, argument), buffer_argument=argument)


RUNTIME = Runtime(
    (
        _jump("longjmp", ("longjmp", "_longjmp", "siglongjmp", "__longjmp_chk"), 0),
        # glibc unwinds a cancelled thread towards a jump buffer, which it passes as the third argument.
        _jump("forced unwinding", ("_Unwind_ForcedUnwind",), 2),
    )
)
