"""longjmp, and the cancellation of a thread, which glibc ends with one."""

from collections.abc import Iterator

from c2sys.arch import cpu
from c2sys.base.words import WORD_MASK
from c2sys.linux import procfs, ptrace
from c2sys.runtimes.interface import Hit, Jump, Runtime, ThreadView

_GUARD_VARIABLES = ("__pointer_chk_guard", "__pointer_chk_guard_local")


def _guard_places(view: ThreadView) -> Iterator[int]:
    """Where glibc may keep its key. It came from AT_RANDOM, but Go and newer glibc overwrite that."""
    if cpu.pointer_guard_offset is not None:
        yield ptrace.thread_pointer(view.tid) + cpu.pointer_guard_offset
    for module in view.modules.modules:
        yield from (module.bias + symbol.address for symbol in module.binary.named(_GUARD_VARIABLES))
    yield procfs.auxiliary_vector(view.tid).get(procfs.AT_RANDOM, 0) + 8


def _read_buffer(argument: int, view: ThreadView, hit: Hit) -> tuple[list[int], int]:
    """The jump's destination, if that can be found, and the key that it was scrambled with. musl scrambles nothing."""
    saved = view.memory.word(hit.arguments[argument] + cpu.jump_buffer_pc) or 0
    bits = cpu.jump_buffer_rotation
    if view.modules.at(saved):
        return [saved], 0
    rotated = (saved >> bits | saved << 64 - bits) & WORD_MASK
    for place in _guard_places(view):
        key = view.memory.word(place) or 0
        if view.modules.at(address := (rotated ^ key) & cpu.code_address_mask):
            return [address], key
    return [], 0


def _jump(title: str, symbols: tuple[str, ...], argument: int, is_forced: bool = False) -> Jump:
    return Jump(
        title=title,
        symbols=symbols,
        destinations=lambda view, hit: _read_buffer(argument, view, hit)[0],
        buffer_argument=argument,
        buffer_key=lambda view, hit: _read_buffer(argument, view, hit)[1],
        is_forced=is_forced,
    )


RUNTIME = Runtime(
    (
        _jump("longjmp", ("longjmp", "_longjmp", "siglongjmp", "__longjmp_chk"), 0),
        # glibc unwinds a cancelled thread towards a jump buffer, which it passes as the third argument.
        _jump("forced unwinding", ("_Unwind_ForcedUnwind",), 2, is_forced=True),
    )
)
