"""The c2sys command: it picks what to do, and turns the outcome into an exit status and at most one line."""

import os
import signal
import sys
from collections.abc import Iterable
from functools import partial
from typing import Any

import click
from click.shell_completion import shell_complete

from c2sys.base import debug
from c2sys.cli import usage
from c2sys.cli.early import COMPLETION_VARIABLE
from c2sys.errors import BudgetError, Error, UsageError
from c2sys.linux import procfs
from c2sys.output.files import Destination, TextSink
from c2sys.output.notices import STDERR, STDOUT, print_debug, print_notice
from c2sys.report.model import Report
from c2sys.session.command import Inheritance
from c2sys.session.options import Options
from c2sys.session.outputs import takes_standard_output
from c2sys.session.session import Cancelled, Session
from c2sys.session.tracer import Tracer
from c2sys.version import VERSION

_BY_SIGNAL = 128


class Signals:
    """Handles the command's signals, from start-up to the end of a session.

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
            self._may_raise = False
            self.early = number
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


def run(arguments: list[str], tracer: Tracer | None, signal_mask: Iterable[int]) -> int:
    """Return the exit status. SIGINT is blocked on entry, and `signal_mask` is the mask to go back to."""
    signals = Signals()
    try:
        try:
            signals.allow_interrupt(signal_mask)
            return _dispatch(arguments, tracer, signals)
        finally:
            signals.forbid_interrupt()
    except (KeyboardInterrupt, Cancelled):
        return _BY_SIGNAL + (signals.early or signal.SIGINT)
    except Error as error:
        print_notice(str(error))
        return error.exit_status
    except Exception as fault:
        if signals.early:  # Python wraps a KeyboardInterrupt that comes while it makes a class.
            return _BY_SIGNAL + signals.early
        debug.log_fault()
        print_notice(_describe(fault))
        return Error.exit_status
    finally:
        if tracer:
            tracer.close()


def _describe(fault: Exception) -> str:
    if isinstance(fault, MemoryError):
        return "memory ran out; raise the limit (ulimit -v), or free some"
    if isinstance(fault, OSError):
        return f"the system refused a request ({fault}); check ulimit and the free memory"
    return f"internal fault ({type(fault).__name__}: {fault}); run it again with --debug, and report what that prints"


def _dispatch(arguments: list[str], tracer: Tracer | None, signals: Signals) -> int:
    context = click.Context(usage.command(), info_name="c2sys", terminal_width=usage.WIDTH)
    if instruction := os.environ.get(COMPLETION_VARIABLE):
        return _complete(context.command, instruction)
    given = usage.parse(context, arguments)
    wants_help, wants_version, is_listing, is_loading, words = map(
        given.pop, ("help", "version", "listing", "load", "words")
    )
    if given["debug"]:
        debug.enable(print_debug)
    if wants_help or wants_version:
        TextSink(STDOUT).write((context.get_help() if wants_help else f"c2sys {VERSION}") + "\n")
        return 0
    if is_loading and is_listing:
        raise UsageError("--list needs a program, which --load has not; drop one of them")
    if is_loading:
        paths = (*words, *(given.pop("command") or ()))
        return _load(paths, _options(given))
    given = usage.with_targets(given, words)
    return _list(given) if is_listing else _trace(_options(given), tracer, signals)


def _complete(command: click.Command, instruction: str) -> int:
    if shell_complete(command, {}, "c2sys", COMPLETION_VARIABLE, instruction):
        raise UsageError(f"{COMPLETION_VARIABLE} is {instruction!r}; try bash_source, zsh_source or fish_source")
    return 0


def _options(given: dict[str, Any]) -> Options:
    """Make the options, with the text and the command's output kept out of each other's and an export's way."""
    options = Options(**given)
    exports_to_stdout = takes_standard_output(options)
    if options.output is None:
        options.output = STDERR if exports_to_stdout or options.command is not None else STDOUT
    if exports_to_stdout and options.command is not None:
        options.stdout = STDERR
    return options


def _load(paths: tuple[str, ...], options: Options) -> int:
    from c2sys.session.saved import replay  # Here, for start-up time.

    report = replay(paths, options, print_notice)
    return _verdict(report, options) if options.has_budgets else 0


def _list(given: dict[str, Any]) -> int:
    from c2sys.session.listing import list_functions  # Here, for start-up time.

    if not given["functions"]:
        raise UsageError("--list needs a FUNC to match; try '*' for all")
    text, error = list_functions(Options(**given))
    sink = TextSink(STDOUT if given["output"] is None else Destination(given["output"]))
    sink.write(text)
    sink.close()
    if error:
        raise error
    return 0


def _trace(options: Options, tracer: Tracer | None, signals: Signals) -> int:
    with Session(options, print_notice, _inheritance(), (lambda: tracer) if tracer else None) as session:
        signals.route_to(session, is_command=options.command is not None)
        try:
            session.start()
            session.follow()
            report = session.conclude()
        except Error:
            # Whatever went wrong follows from the signal having ended the command as it started.
            if signals.early and session.command and session.command.wait(0) == _BY_SIGNAL + signals.early:
                raise Cancelled from None
            raise
    verdict = _verdict(report, options)
    return report.runs[0].exit_status or verdict


def _inheritance() -> Inheritance:
    """Python adds LC_CTYPE to its own environment, and cannot learn an exit status if SIGCHLD is ignored."""
    inheritance = Inheritance(procfs.read("/proc/self/environ").split(b"\0")[:-1], keeps_descriptors=True)
    if signal.signal(signal.SIGCHLD, signal.SIG_DFL) == signal.SIG_IGN:
        inheritance.ignored_signals.append(signal.SIGCHLD)
    return inheritance


def _verdict(report: Report, options: Options) -> int:
    """Return the checks' exit status. If the text went to a file, stderr too gets failures and reservations."""
    if not isinstance(options.output, int):
        for check in report.checks:
            if not check.passed:
                for line in check.failure:
                    print_notice(line)
        for caveat in report.reservations:
            print_notice(f"warning: {caveat.message}")
    return 0 if report.passed else BudgetError.exit_status
