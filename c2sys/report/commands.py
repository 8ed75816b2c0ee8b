"""A run's command line as a report holds it: without its secrets, and with no other byte lost."""

import os
from collections.abc import Sequence
from dataclasses import replace

from c2sys.base.masking import masked
from c2sys.base.text import decode
from c2sys.report.model import Run


def with_command(run: Run, words: Sequence[str]) -> Run:
    """Return the run with this command, whose words are as in sys.argv."""
    raw = [os.fsencode(word) for word in masked(words)]
    command = [decode(word) for word in raw]
    if raw == [word.encode() for word in command]:
        return replace(run, command=command, command_bytes=None)
    from urllib.parse import quote  # Here, for start-up time.

    return replace(run, command=command, command_bytes=[quote(word) for word in raw])


def command_words(run: Run) -> list[str]:
    """Return the run's command as sys.argv would have it, or nothing for an attach."""
    if run.command_bytes:
        from urllib.parse import unquote_to_bytes  # Here, for start-up time.

        raw = [unquote_to_bytes(word) for word in run.command_bytes]
        if [decode(word) for word in raw] == run.command:  # Or else somebody has edited `command`.
            return [os.fsdecode(word) for word in raw]
    return [os.fsdecode(word.encode()) for word in run.command or ()]


def without_secrets(run: Run) -> Run:
    """Mask the command of a loaded run, which an older version saved whole."""
    return with_command(run, command_words(run)) if run.command else run
