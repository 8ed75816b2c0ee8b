"""Mapping the hook into a process, and telling it what never changes there."""

import mmap
import os

from c2sys.base.debug import log
from c2sys.linux.memory import PAGE_SIZE
from c2sys.lookup.functions import code_ranges
from c2sys.python.layout import Offsets
from c2sys.symbols.hook import hook_binary, hook_code, hook_signature, hook_symbols, unsigned_hook_code
from c2sys.symbols.modules import Module, hook_module
from c2sys.tracee.inject import Forbidden, Syscall, injecting
from c2sys.tracee.python.hook import Hook, Python
from c2sys.tracee.tasks import Thread

# The functions of Python's that greenlet is made to call through the hook, with their names in the settings.
GREENLET_IMPORTS = {"PyErr_Occurred": "error_occurred", "PyThreadState_GetFrame": "get_frame"}
_RUNNABLE, _WRITABLE = mmap.PROT_READ | mmap.PROT_EXEC, mmap.PROT_READ | mmap.PROT_WRITE


def map_hook(thread: Thread, python: Python, known: Module | None) -> Module:
    """Map the hook with the help of a stopped thread, unless it is `known` to be there. Raises Forbidden.

    One that is not in use is told all anew, since a program may have unloaded its Python and loaded it again.
    """
    hook = Hook(known or hook_module(_map_code(thread)), python)
    if hook.get("is_installed") or hook.get("is_shelved"):
        return hook.module
    table, inlining = python.opcode_table(), python.layout.inlining
    target = table + 8 * inlining.opcode if table and inlining else 0
    log("the Python hook of process %d is at %#x", thread.process.pid, hook.module.bias)
    _describe_build(hook)
    if table and inlining and _make_writable(thread, python.module, target & -PAGE_SIZE):
        general, special = (python.memory.word(each) or 0 for each in (table + 8 * inlining.general_opcode, target))
        hook.set(inlining_code=special, general_code=general, opcode_target=target)
    # Last, so that a fork in another thread copies no half-made hook that looks whole.
    hook.write(hook.address_of("signature"), hook_signature())
    return hook.module


def _map_code(thread: Thread) -> int:
    """Return the hook's bias. The hook is yet to be signed."""
    code, size = hook_code(), hook_symbols()["hook_end"]
    with injecting(thread) as injector:
        bias = injector.call("mmap", 0, size, _RUNNABLE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
        if bias < 0:
            raise Forbidden(f"was refused an mmap ({os.strerror(-bias)})")
        changes = [(bias, code.start, 0), (bias + code.stop, size - code.stop, _WRITABLE)]
        is_done = injector.call_all([Syscall("mprotect", each) for each in changes]).successes == len(changes)
        if not (is_done and thread.space.memory.write(bias + code.start, unsigned_hook_code())):
            injector.call("munmap", bias, size)
            raise Forbidden("has memory that cannot be changed")
    return bias


def _make_writable(thread: Thread, module: Module, page: int) -> bool:
    """Constants may share their segment with code, as on aarch64, but seldom a page."""
    start = page - module.bias
    if any(start < code.stop and code.start < start + PAGE_SIZE for code in code_ranges(module.binary)):
        return False
    with injecting(thread) as injector:
        return injector.call("mprotect", page, PAGE_SIZE, _WRITABLE) == 0


def _describe_build(hook: Hook) -> None:
    python = hook.python
    offsets = Offsets(*[getattr(python.layout, name, None) or 0 for name, *_ in Offsets._fields_])
    offsets.interpreter_evaluator = python.evaluator_offset
    offsets.has_cframes = python.layout.cframe_frame is not None
    hook.set(offsets=bytes(offsets), unprobed_code=hook_binary().elf.read(hook_symbols()["hook_ask"], 4))
    hook.set(get_thread=python.address_of("PyThreadState_Get"))
    hook.set(**{field: python.address_of(name) for name, field in GREENLET_IMPORTS.items()})
