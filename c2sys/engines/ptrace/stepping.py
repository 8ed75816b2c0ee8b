"""Getting a thread past a breakpoint, which stays in place for the other threads."""

import mmap

from c2sys.arch import cpu
from c2sys.arch.code import Displaced
from c2sys.arch.interface import Registers
from c2sys.engines import caveats
from c2sys.engines.ptrace.breakpoints import Site
from c2sys.engines.ptrace.copies import Builder, Placed
from c2sys.engines.ptrace.space import SpaceState
from c2sys.linux import procfs
from c2sys.linux.memory import MAP_FIXED_NOREPLACE, PAGE_SIZE
from c2sys.report.warnings import Warnings
from c2sys.tracee.inject import Forbidden, injecting
from c2sys.tracee.inspection import expect_exit
from c2sys.tracee.tasks import Thread

_LOWEST_ADDRESS = 1 << 20


def step_past(thread: Thread, state: SpaceState, registers: Registers, site: Site, warnings: Warnings) -> None:
    """The registers come with the pc at the site, and are left ready to be written back."""
    if state.space.exit_watcher is None:
        expect_exit(thread)
    if not site.is_armed and site.original != cpu.trap:
        state.breakpoints.remove_returned(site)
        return
    displaced = site.displaced or _decode(thread, state, site)
    if displaced and displaced.emulate:
        displaced.emulate(registers, state.space.memory)
    elif displaced and (placed := state.copies.find(site.address) or _place(thread, state, site, displaced.copy_to)):
        state.placed[thread], registers[cpu.pc] = placed, placed.address
    else:
        _give_up(
            state, site, "there is no room to run it elsewhere" if displaced else "it cannot be run elsewhere", warnings
        )
        return
    cpu.clear_branch_state(registers)


def _give_up(state: SpaceState, site: Site, reason: str, warnings: Warnings) -> None:
    site.is_unusable = True
    state.breakpoints.update(site)
    message = f"the instruction at {site.address:#x} was left without a breakpoint, since {reason}"
    caveats.unprobed(warnings, site.entry.names[0] if site.entry else None, message)


def _decode(thread: Thread, state: SpaceState, site: Site) -> Displaced | None:
    displaced = cpu.instructions.displace(state.breakpoints.original_code(site.address), site.address)
    # A moved call does not reach the shadow stack, and its return would then be fatal.
    if displaced and displaced.is_call and procfs.has_shadow_stack(thread.status()):
        return None
    site.displaced = displaced
    return displaced


def _place(thread: Thread, state: SpaceState, site: Site, build: Builder) -> Placed | None:
    copies, modules = state.copies, state.space.modules
    placed = copies.place(site.address, build, modules, (each.address for each in state.placed.values()))
    if placed is None and (page := _map_page_near(thread, site.address)):
        copies.add_page(page)
        placed = copies.place(site.address, build, modules, [each.address for each in copies.by_site.values()])
    return placed


def _map_page_near(thread: Thread, address: int) -> int | None:
    """Just below a mapping, where neither the heap nor the stack will want to grow."""
    mappings = [mapping for mapping in procfs.mappings(thread.tid) if mapping.start <= address]
    ends = [_LOWEST_ADDRESS, *(mapping.end for mapping in mappings)]
    gaps = [mapping.start - PAGE_SIZE for end, mapping in zip(ends, mappings, strict=False) if mapping.start > end]
    if not gaps:
        return None
    try:
        with injecting(thread) as injector:
            flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_FIXED_NOREPLACE
            page = injector.call("mmap", gaps[-1], PAGE_SIZE, mmap.PROT_READ | mmap.PROT_EXEC, flags, -1, 0)
    except Forbidden:
        return None
    return page if page > 0 else None
