"""Finding where a thread gives up its stack just before it exits. A stub needs a stack, so no probe may come after.

musl unmaps the stack of a detached thread. Go stores a flag, upon which another thread may free it.
"""

from c2sys.arch import syscall_numbers
from c2sys.arch.code import Flow
from c2sys.engines.code.listing import Listing

EXIT, MUNMAP = syscall_numbers.NUMBERS["exit"], syscall_numbers.NUMBERS["munmap"]
_LONGEST_WAY_ON = 12


def exit_after(listing: Listing, munmap: int) -> int | None:
    """The index of an exit that follows this munmap with no call or return between."""
    following = listing.flows.find(Flow.SYSCALL, munmap + 1, munmap + _LONGEST_WAY_ON)
    between = range(munmap + 1, following)
    if any(listing.flows[at] not in (Flow.NEXT, Flow.PADDING, Flow.BRANCH) for at in between):
        return None
    return following if any(listing.effect(at).constant == EXIT for at in between) else None


def last_with_stack(listing: Listing, way: range) -> int:
    """On a straight way to an exit, the last index that can take a probe: the first that may touch memory."""
    return next((at for at in way if listing.effect(at).stack_growth is None), way.stop)
