"""The terminal of --top: the whole window, or its lower part if others print there too.

Nothing here needs a signal handler, which the API may not set.
"""

import os
import posix
import signal
import termios
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from c2sys.base.threads import signals_blocked
from c2sys.output.files import TextSink
from c2sys.session.keyboard import KEY_SIGNAL, Keyboard, SharedKeyboard

# rich has no sequences for a region that scrolls. Setting one moves the cursor, so that is saved around it.
_SAVE, _RESTORE, _DOWN_OR_SCROLL = "\x1b7", "\x1b8", "\x1bD"
_PLAIN, _ERASE_BELOW, _NO_WRAP, _WRAP = "\x1b[m", "\x1b[J", "\x1b[?7l", "\x1b[?7h"
_SCROLL_ALL = f"{_SAVE}\x1b[r{_RESTORE}"
_ERASE_LINES_BELOW = f"{_SAVE}\x1b[B\r{_PLAIN}{_ERASE_BELOW}{_RESTORE}"
_ENTER_ALTERNATE, _LEAVE_ALTERNATE = "\x1b[?1049h\x1b[?25l", "\x1b[?25h\x1b[?1049l"
# A terminal scrolls no fewer lines than this.
_FEWEST_SCROLLING = 2
_USUAL_SIZE = (80, 24)

# From the width, the height and whether keys are read, to the lines.
Render = Callable[[int, int, bool], list[str]]


def can_draw(descriptor: int) -> bool:
    return os.isatty(descriptor) and os.environ.get("TERM", "") not in ("", "dumb", "unknown")


def prints_to(descriptor: int, pids: Iterable[int]) -> bool:
    """Whether one of the processes has this terminal for its stdout or stderr."""
    for path in (f"/proc/{pid}/fd/{number}" for pid in pids for number in (1, 2)):
        with suppress(OSError):
            if os.path.samestat(os.stat(path), os.fstat(descriptor)):
                return True
    return False


class Screen:
    """Draws on the alternate screen while c2sys is in the foreground, and reads keys. Call `tend` often."""

    _entering, _leaving = _ENTER_ALTERNATE, _LEAVE_ALTERNATE

    def __init__(self, descriptor: int, render: Render, shares_keys: bool) -> None:
        self._descriptor = descriptor
        self._sink = TextSink(descriptor)
        self._render = render
        self._shares_keys = shares_keys
        self._keyboard: Keyboard | None = None
        # What the lines on the screen were made for, if there are any.
        self._drawn: tuple[int, int, bool] | None = None
        self._may_suspend = False
        self.is_stale = True

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Ctrl-Z waits until the terminal has been put back. Nor may a touch of it from the background stop us."""
        held = [signal.SIGTSTP, signal.SIGTTOU, signal.SIGTTIN, KEY_SIGNAL]
        with signals_blocked(held) as before, ExitStack() as cleanup:
            self._may_suspend = signal.SIGTSTP not in before
            with suppress(OSError):
                path = "/dev/tty" if self._foreground() is not None else f"/proc/self/fd/{self._descriptor}"
                keys = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
                cleanup.callback(posix.close, keys)
                self._keyboard = SharedKeyboard(keys) if self._shares_keys else Keyboard(keys)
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
            if self._drawn:  # As after a SIGSTOP, which gives no time to leave.
                self._leave()
            return ""
        with suppress(OSError, termios.error):  # The terminal has hung up.
            keys = self._keyboard.read() if self._keyboard else ""
            self._draw()
            return keys
        return ""

    def erase(self) -> None:
        """Show the terminal's ordinary text again, until the next `tend`."""
        if self._drawn:
            self._drawn = None
            self._sink.write(self._leaving)

    def _leave(self) -> None:
        self.erase()
        with suppress(termios.error):
            if self._keyboard:
                self._keyboard.release()

    def _suspend(self) -> None:
        self._leave()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTSTP])
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTSTP])

    def _draw(self) -> None:
        size = os.get_terminal_size(self._descriptor)
        width, height = size if all(size) else _USUAL_SIZE
        state = (width, height, self._keyboard is not None and self._keyboard.has_keys)
        if state != self._drawn or self.is_stale:
            # One write keeps the output of others from getting in between.
            self._sink.write(("" if self._drawn else self._entering) + self._frame(*state))
            self._drawn, self.is_stale = state, False

    def _frame(self, width: int, height: int, has_keys: bool) -> str:
        return _placed(self._render(width, height, has_keys), 1)


class SharedScreen(Screen):
    """Draws below the cursor. The lines above go on scrolling, so what others print is neither garbled nor lost."""

    _entering, _leaving = "", _SCROLL_ALL + _ERASE_LINES_BELOW

    def _frame(self, width: int, height: int, has_keys: bool) -> str:
        """Make room below the cursor, which keeps its place in the text. A resize undoes that, so each frame does."""
        scrolling = max(height // 3, _FEWEST_SCROLLING)
        ours = height - scrolling
        if ours < 1:
            return self._leaving
        room = f"{_SCROLL_ALL}{_DOWN_OR_SCROLL * ours}\x1b[{ours}A"
        lines = _placed(self._render(width, ours, has_keys), scrolling + 1)
        return f"{room}{_ERASE_LINES_BELOW}{_SAVE}\x1b[1;{scrolling}r{lines}{_RESTORE}"


def _placed(lines: list[str], first: int) -> str:
    """Terminals disagree on the width of some characters, so a line must not be able to wrap."""
    placed = "".join(f"\x1b[{number}H\x1b[K{line}" for number, line in enumerate(lines, first))
    return f"{_PLAIN}{_NO_WRAP}{placed}{_WRAP}"
