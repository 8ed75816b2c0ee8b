"""Carrying on when a binary's tables are damaged."""

from collections.abc import Iterator
from contextlib import contextmanager

from c2sys.base.debug import log
from c2sys.base.resources import raise_if_shortage


@contextmanager
def tolerating_damage(what: str) -> Iterator[None]:
    """Leave the block, and log why, if parsing fails. Damaged input makes pyelftools raise nearly anything."""
    try:
        yield
    except Exception as error:
        # A MemoryError here comes from a damaged length, so only the kernel's word counts as a shortage.
        if isinstance(error, OSError):
            raise_if_shortage(error)
        log("cannot parse %s: %r", what, error)
