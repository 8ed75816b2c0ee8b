"""Saying, as soon as tracing begins, that a target's program has no symbols."""

import os
from contextlib import suppress

from c2sys.symbols.binary import Binary
from c2sys.symbols.elf import BadElf, ElfFile
from c2sys.symbols.stripped import stripped_advice


def stripped_notices(pids: list[int]) -> list[str]:
    """One for each stripped program. A process that has gone is passed over."""
    advice: dict[str, str | None] = {}
    for pid in pids:
        with suppress(OSError, BadElf):
            link = f"/proc/{pid}/exe"
            path = os.readlink(link).removesuffix(" (deleted)")
            if path not in advice:
                advice[path] = stripped_advice(Binary(ElfFile.open(link), path, f"/proc/{pid}/root"))
    return list(filter(None, advice.values()))
