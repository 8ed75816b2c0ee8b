"""Getting a thread past a breakpoint, which stays in place for the other threads."""

import mmap
from collections.abc import Iterable

from c2sys.arch import cpu
from c2sys.arch.interface import Displaced, Registers
from c2sys.engines import caveats
from c2sys.engines.ptrace.breakpoints import Site
from c2sys.engines.ptrace.copies import Builder, Placed
from c2sys.engines.ptrace.state import ThreadState
from c2sys.linux import procfs
from c2sys.linux.memory import PAGE_SIZE
from c2sys.tracee.inject import Forbidden, injecting
from c2sys.tracer.recorder import Recorder

_MAP_FIXED_NOREPLACE = 0x100000
_LOWEST_ADDRESS = 1 << 20


def step_past(
    state: ThreadState, registers: Registers, site: Site, peers: Iterable[ThreadState], recorder: Recorder
) -> None:
    """The registers come with the pc at the site, and are left ready to be written back."""
    if not site.is_armed and site.original != cpu.trap:
        return
    home = state.home
    displaced = site.displaced or _decode(state, site)
    if displaced and displaced.emulate:
        displaced.emulate(registers, home.space.memory)
    elif (
        displaced
        and displaced.copy_to
        and (placed := home.copies.by_site.get(site.address) or _place(state, site, displaced.copy_to, peers))
    ):
        state.placed, registers[cpu.pc] = placed, placed.address
    else:
        site.is_unusable = True
        home.breakpoints.update(site)
        reason = "there is no room to run it elsewhere" if displaced else "it cannot be run elsewhere"
        caveats.unprobed(
            recorder,
            site.entry.names[0] if site.entry else None,
            f"the instruction at {site.address:#x} was left without a breakpoint, since {reason}",
        )
        return
    cpu.clear_branch_state(registers)


def _decode(state: ThreadState, site: Site) -> Displaced | None:
    displaced = cpu.displace(state.home.breakpoints.original_code(site.address), site.address)
    # A moved call does not reach the shadow stack, and its return would then be fatal.
    if displaced and displaced.is_call and "shstk" in procfs.status(state.thread.tid).get("x86_Thread_features", ""):
        return None
    site.displaced = displaced
    return displaced


def _place(state: ThreadState, site: Site, build: Builder, peers: Iterable[ThreadState]) -> Placed | None:
    copies, modules = state.home.copies, state.home.space.modules
    occupied = (peer.placed.address for peer in peers if peer.placed)
    placed = copies.place(site.address, build, modules, occupied)
    if placed is None and (page := _map_page_near(state, site.address)):
        copies.add_page(page)
        placed = copies.place(site.address, build, modules, [each.address for each in copies.by_site.values()])
    return placed


def _map_page_near(state: ThreadState, address: int) -> int | None:
    """Just below a mapping, where neither the heap nor the stack will want to grow."""
    mappings = [mapping for mapping in procfs.mappings(state.thread.tid) if mapping.start <= address]
    ends = [_LOWEST_ADDRESS, *(mapping.end for mapping in mappings)]
    gaps = [mapping.start - PAGE_SIZE for end, mapping in zip(ends, mappings, strict=False) if mapping.start > end]
    if not gaps:
        return None
    try:
        with injecting(state.thread) as injector:
            flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED_NOREPLACE
            page = injector.call("mmap", gaps[-1], PAGE_SIZE, mmap.PROT_READ | mmap.PROT_EXEC, flags, -1, 0)
    except Forbidden:
        return None
    return page if page > 0 else None
