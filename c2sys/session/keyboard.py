"""Single key presses from a terminal, which a command may want too."""

import posix
import re
import signal
import termios
import threading
import time
from contextlib import suppress
from typing import Any

from c2sys.base import unpatched
from c2sys.linux import libc

# The kernel sends it for each key. It must be blocked meanwhile, and is ignored if one is left over.
KEY_SIGNAL = signal.SIGURG
_POLL_IN = 1
_LOCAL_FLAGS, _SPECIAL_CHARACTERS = 3, 6
_LINE_MODE = termios.ICANON | termios.ECHO
# An arrow or a function key comes as an escape and letters, which must not count as keys.
_SPECIAL_KEY = re.compile(rb"\x1b(\[\[?[0-?]*|O)[@-~]")
# How long a command has to show that it uses the terminal, and then to pick up a key.
_HEAD_START_SECONDS, _FIRST_REFUSAL_SECONDS = 0.5, 0.1


class Keyboard:
    """Takes the terminal out of line mode to read keys, and puts it back. Methods raise OSError and termios.error."""

    def __init__(self, descriptor: int) -> None:
        """`descriptor` does not block, and no other process shares it."""
        self._descriptor = descriptor
        self._original: list[Any] | None = None
        self._ours: list[Any] | None = None
        self.has_keys = True

    def read(self) -> str:
        """Return the keys that were pressed. Call it only in the foreground."""
        if not self._is_as_we_set_it():
            self._take()
        return self._pressed()

    def release(self) -> None:
        """Put the modes back, unless a shell or a command has set its own since."""
        if self._original and self._is_as_we_set_it():
            termios.tcsetattr(self._descriptor, termios.TCSANOW, self._original)

    def _is_as_we_set_it(self) -> bool:
        return termios.tcgetattr(self._descriptor) == self._ours

    def _take(self) -> None:
        self._original = termios.tcgetattr(self._descriptor)
        modes = termios.tcgetattr(self._descriptor)
        modes[_LOCAL_FLAGS] &= ~_LINE_MODE
        # With a minimum of one byte the timer does nothing. It tells our modes from the usual ones of other programs.
        modes[_SPECIAL_CHARACTERS][termios.VMIN] = modes[_SPECIAL_CHARACTERS][termios.VTIME] = 1
        termios.tcsetattr(self._descriptor, termios.TCSANOW, modes)
        self._ours = termios.tcgetattr(self._descriptor)

    def _pressed(self) -> str:
        with suppress(BlockingIOError):
            return _SPECIAL_KEY.sub(b"", posix.read(self._descriptor, 4096)).decode(errors="ignore")
        return ""


class SharedKeyboard(Keyboard):
    """Reads keys only until a command shows that it wants the terminal, and then leaves them to it for good."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor)
        self._start = time.monotonic() + _HEAD_START_SECONDS
        self._is_taken = False
        self._waiting_since: float | None = None
        libc.signal_when_ready(descriptor, threading.get_native_id(), KEY_SIGNAL)

    def read(self) -> str:
        self.has_keys = self.has_keys and not self._is_wanted()
        if not self.has_keys:
            self.release()  # Each time: the command may have saved our modes, and restore them later.
        elif self._is_taken:
            return self._unclaimed_keys()
        elif time.monotonic() >= self._start:
            self._take()
            self._is_taken = True
            _was_key_signalled()
        return ""

    def release(self) -> None:
        self._is_taken = False
        self._waiting_since = None
        super().release()

    def _is_wanted(self) -> bool:
        """Whether another program reads the terminal or has set its modes, or a line has been typed ahead for it."""
        if self._has_a_reader():
            return True
        if not self._is_taken:
            return termios.tcgetattr(self._descriptor)[_LOCAL_FLAGS] & _LINE_MODE != _LINE_MODE or self._has_input()
        has_come = _was_key_signalled() or self._waiting_since is not None
        return not self._is_as_we_set_it() or (has_come and not self._has_input())

    def _has_a_reader(self) -> bool:
        """A thread that sleeps in a read holds the terminal's lock, and then even a read of nothing would block."""
        try:
            posix.read(self._descriptor, 0)
        except BlockingIOError:
            return True
        return False

    def _has_input(self) -> bool:
        return bool(unpatched.readable([self._descriptor], 0))

    def _unclaimed_keys(self) -> str:
        """A command that waits in poll shows only by taking a key, so each key lies there for a moment first."""
        if not self._has_input():
            return ""
        self._waiting_since = self._waiting_since or time.monotonic()
        if time.monotonic() - self._waiting_since < _FIRST_REFUSAL_SECONDS:
            return ""
        self._waiting_since = None
        keys = self._pressed()
        _was_key_signalled()
        return keys


def _was_key_signalled() -> bool:
    """Say whether a key has come since this was last asked, even if another process has read it at once."""
    notice = signal.sigtimedwait([KEY_SIGNAL], 0)
    return notice is not None and notice.si_code == _POLL_IN
