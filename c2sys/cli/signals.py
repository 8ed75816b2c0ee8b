"""What each signal means to the c2sys command, from start-up to the end of a session."""

import signal
import sys
from collections.abc import Iterable
from functools import partial

from c2sys.session.session import Session


class Signals:
    """The command's signal handlers.

    Until a session starts processes, Ctrl-C raises KeyboardInterrupt, once. After that no handler raises: each
    tells the session, which acts at a point where it can clean up.
    """

    def __init__(self) -> None:
        # The signal, if any, that came before tracing began and so ends c2sys with no report.
        self.early: int | None = None
        self._may_raise = False

    def allow_interrupt(self, mask: Iterable[int]) -> None:
        """Go back to the signal mask that c2sys was started with. A Ctrl-C that was held back is raised here."""
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            self._may_raise = True
            sys.unraisablehook = self._on_unraisable
            signal.signal(signal.SIGINT, self._interrupt)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def forbid_interrupt(self) -> None:
        self._may_raise = False

    def route_to(self, session: Session, is_command: bool) -> None:
        """Hand the signals that would end c2sys to the session."""
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
            # A signal that came ignored stays so for the command, and nohup keeps its meaning.
            if signal.getsignal(number) != signal.SIG_IGN or not (is_command or number == signal.SIGHUP):
                signal.signal(number, partial(self._tell, session, is_command))
        if self.early:
            session.cancel()

    def _interrupt(self, number: int, frame: object) -> None:
        if self._may_raise:
            self._may_raise, self.early = False, number
            raise KeyboardInterrupt

    def _on_unraisable(self, failure: "sys.UnraisableHookArgs") -> None:
        """Python prints and drops an exception in a finalizer, and every import runs one."""
        if failure.exc_type is KeyboardInterrupt:
            self._may_raise = True
        else:
            sys.__unraisablehook__(failure)

    def _tell(self, session: Session, is_command: bool, number: int, frame: object) -> None:
        if not session.is_tracing and (is_command or number == signal.SIGINT):
            self.early = self.early or number
            session.cancel()
        if not is_command:
            session.stop()
        elif session.command and number in (signal.SIGTERM, signal.SIGHUP):
            session.command.signal(number)  # The terminal sends the others to the command too.
