"""The lower part of a terminal, kept for --top.

The lines above it go on scrolling, so what a command prints there, and c2sys's own notices, are neither garbled nor
lost, as they would be on the alternate screen. Nothing here needs a signal handler, which the API may not set.
"""

import os
import signal
import termios
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from c2sys.base.threads import signals_blocked
from c2sys.output.files import TextSink
from c2sys.session.keyboard import Keyboard, SharedKeyboard

# The VT100's sequences. Setting the lines that scroll moves the cursor, so that is saved around it.
_SAVE, _RESTORE, _DOWN_OR_SCROLL = "\x1b7", "\x1b8", "\x1bD"
_PLAIN, _ERASE_BELOW, _NO_WRAP, _WRAP = "\x1b[m", "\x1b[J", "\x1b[?7l", "\x1b[?7h"
_SCROLL_ALL = f"{_SAVE}\x1b[r{_RESTORE}"
_ERASE_LINES_BELOW = f"{_SAVE}\x1b[B\r{_PLAIN}{_ERASE_BELOW}{_RESTORE}"
# A terminal scrolls no fewer lines than this.
_FEWEST_SCROLLING = 2
_USUAL_SIZE = (80, 24)

# From the width, the height and whether keys are read, to the lines.
Render = Callable[[int, int, bool], list[str]]


def can_draw(descriptor: int) -> bool:
    return os.isatty(descriptor) and os.environ.get("TERM", "") not in ("", "dumb", "unknown")


class Screen:
    """Draws below the cursor while c2sys is in the foreground, and reads keys. Call `tend` many times a second."""

    def __init__(self, descriptor: int, render: Render, has_command: bool) -> None:
        self._descriptor = descriptor
        self._sink = TextSink(descriptor)
        self._render = render
        self._has_command = has_command
        self._keyboard: Keyboard | None = None
        # What the lines on the screen were made for, if there are any.
        self._drawn: tuple[int, int, bool] | None = None
        self._may_suspend = False
        self.is_stale = True

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Ctrl-Z waits until the terminal has been put back. The others would stop us for touching it meanwhile."""
        with signals_blocked([signal.SIGTSTP, signal.SIGTTOU, signal.SIGTTIN]) as before, ExitStack() as cleanup:
            self._may_suspend = signal.SIGTSTP not in before
            with suppress(OSError):
                path = "/dev/tty" if self._foreground() is not None else f"/proc/self/fd/{self._descriptor}"
                keys = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
                cleanup.callback(os.close, keys)
                self._keyboard = SharedKeyboard(keys) if self._has_command else Keyboard(keys)
            cleanup.callback(self._leave)
            yield

    @property
    def is_in_background(self) -> bool:
        return self._foreground() not in (None, os.getpgrp())

    def _foreground(self) -> int | None:
        """Return the job that has the terminal, or None if that is not the one which controls us."""
        try:
            return os.tcgetpgrp(self._descriptor)
        except OSError:
            return None

    def tend(self) -> str:
        """Follow the job's state and the window's size, draw if need be, and return the keys that were pressed."""
        if self._may_suspend and signal.SIGTSTP in signal.sigpending():
            self._suspend()
        if self.is_in_background:
            if self._drawn:
                self._leave()
            return ""
        with suppress(OSError, termios.error):  # The terminal has hung up.
            keys = self._keyboard.read() if self._keyboard else ""
            self._draw()
            return keys
        return ""

    def _suspend(self) -> None:
        self._leave()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTSTP])
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTSTP])

    def _draw(self) -> None:
        size = os.get_terminal_size(self._descriptor)
        width, height = size if all(size) else _USUAL_SIZE
        state = (width, height, self._keyboard is not None and self._keyboard.has_keys)
        if state == self._drawn and not self.is_stale:
            return
        self._drawn, self.is_stale = state, False
        scrolling = max(height // 3 if self._has_command else min(height // 8, 4), _FEWEST_SCROLLING)
        if height > scrolling:
            self._sink.write(_frame(self._render(width, height - scrolling, state[2]), scrolling))

    def _leave(self) -> None:
        if self._drawn:
            self._drawn = None
            self._sink.write(_SCROLL_ALL + _ERASE_LINES_BELOW)
        with suppress(termios.error):
            if self._keyboard:
                self._keyboard.release()


def _frame(lines: list[str], scrolling: int) -> str:
    """Make room below the cursor, which stays where it was in the text, and fill that.

    Each frame does it all, since a resize undoes it. One write keeps a command's output from getting in between.
    """
    room = f"{_SCROLL_ALL}{_DOWN_OR_SCROLL * len(lines)}\x1b[{len(lines)}A{_ERASE_LINES_BELOW}"
    placed = "".join(f"\x1b[{number}H{line}" for number, line in enumerate(lines, scrolling + 1) if line)
    return f"{room}{_SAVE}\x1b[1;{scrolling}r{_PLAIN}{_NO_WRAP}{placed}{_WRAP}{_RESTORE}"
