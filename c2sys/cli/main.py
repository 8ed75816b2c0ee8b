"""The c2sys command: words to options, signals to the session, and errors to one line."""

import re
import signal
import sys
from itertools import takewhile
from typing import Any

import click

from c2sys.base.text import printable
from c2sys.cli import usage
from c2sys.errors import BudgetError, Error, UsageError
from c2sys.linux import procfs
from c2sys.output.files import Destination, TextSink
from c2sys.report.model import Report
from c2sys.session.command import Inheritance
from c2sys.session.options import Options
from c2sys.session.outputs import takes_standard_output
from c2sys.session.session import Session
from c2sys.session.tracer import Tracer

_STANDARD_OUTPUT, _STANDARD_ERROR = 1, 2
_INTERRUPTED = 128 + signal.SIGINT


def run(arguments: list[str], tracer: Tracer | None) -> int:
    """Returns the exit status."""
    try:
        return _run(arguments, tracer)
    except Error as error:
        _notify(str(error))
        return error.exit_status
    except OSError as error:
        _notify(f"the system refused a request ({error}); check ulimit and the free memory")
        return Error.exit_status
    except KeyboardInterrupt:
        return _INTERRUPTED


def _notify(line: str) -> None:
    TextSink(_STANDARD_ERROR).write(f"c2sys: {printable(line)}\n")


def _run(arguments: list[str], tracer: Tracer | None) -> int:
    # click would swallow the `--`.
    split = arguments.index("--") if "--" in arguments else len(arguments)
    values = _parse(arguments[:split])
    wants_help, wants_version = values.pop("help"), values.pop("version")
    if wants_help or wants_version:
        TextSink(_STANDARD_OUTPUT).write(usage.help_text() if wants_help else usage.VERSION_TEXT)
        return 0
    words, command = values.pop("words"), arguments[split + 1 :] if split < len(arguments) else None
    is_listing = values.pop("listing")
    if values.pop("load"):
        if is_listing:
            raise UsageError("--list needs a program, which --load has not; drop one of them")
        return _load((*words, *(command or ())), values)
    leading = [] if command is not None else list(takewhile(lambda word: word.isascii() and word.isdigit(), words))
    values |= {"pids": [*values["pids"], *map(_pid, leading)], "functions": words[len(leading) :], "command": command}
    return _list(values) if is_listing else _trace(values, tracer)


def _parse(arguments: list[str]) -> dict[str, Any]:
    try:
        values = dict(usage.PARSER.make_context("c2sys", arguments).params)
    except click.ClickException as error:
        raise UsageError(f"{' '.join(error.format_message().split()).rstrip('.')}; see c2sys --help") from None
    values["pids"] = [_pid(word) for text in values["pids"] for word in re.findall(r"[^,\s]+", text) or [text]]
    sets = [re.sub(r"^(trace|t)=", "", text) for text in values["syscalls"]]
    if len(sets) > 1 and any(text.startswith("!") for text in sets):
        raise UsageError("-e with ! cannot be repeated; write one list, such as !futex,poll")
    values["syscalls"] = ",".join(sets if len(sets) > 1 else values["syscalls"]) if sets else None
    return values | {name: _percent(name, values[name]) for name in ("overhead", "max_growth")}


def _pid(word: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", word):
        raise UsageError(f"{word[:40]!r} is not a process id; try -p $(pidof NAME) while the program runs")
    return int(word)


def _percent(name: str, text: str | None) -> float | None:
    try:
        number = None if text is None else float(text.removesuffix("%"))
    except ValueError:
        raise UsageError(f"--{name.replace('_', '-')} takes a percentage, not {text!r}; try 10") from None
    return int(number) if number is not None and number.is_integer() else number


def _options(values: dict[str, Any]) -> Options:
    options = Options(**values)
    exports_to_stdout = takes_standard_output(options)
    if options.output is None:
        options.output = _STANDARD_ERROR if exports_to_stdout or options.command is not None else _STANDARD_OUTPUT
    if exports_to_stdout and options.command is not None:
        options.stdout = _STANDARD_ERROR
    return options


def _load(paths: tuple[str, ...], values: dict[str, Any]) -> int:
    from c2sys.session.saved import replay

    options = _options(values)
    report = replay(paths, options, _notify)
    return _verdict(report, options) if options.max or options.max_growth is not None else 0


def _list(values: dict[str, Any]) -> int:
    from c2sys.session.listing import list_functions

    text, error = list_functions(Options(**values))
    sink = TextSink(_STANDARD_OUTPUT if values["output"] is None else Destination(values["output"]))
    sink.write(text)
    sink.close()
    if error:
        raise error
    return 0


def _trace(values: dict[str, Any], tracer: Tracer | None) -> int:
    options = _options(values)
    # Python adds LC_CTYPE to its own environment, and cannot learn an exit status if SIGCHLD is ignored.
    inheritance = Inheritance(procfs.read("/proc/self/environ").split(b"\0")[:-1], keeps_descriptors=True)
    if signal.signal(signal.SIGCHLD, signal.SIG_DFL) == signal.SIG_IGN:
        inheritance.ignored_signals.append(signal.SIGCHLD)
    with Session(options, _notify, inheritance, tracer) as session:
        _route_signals(session, is_command=options.command is not None)
        session.start()
        session.follow()
        report = session.conclude()
    verdict = _verdict(report, options)
    return report.runs[0].exit_status or verdict


def _route_signals(session: Session, is_command: bool) -> None:
    def on_signal(number: int, frame: object) -> None:
        if not is_command:
            session.stop()
        elif not session.command:
            sys.exit(128 + number)
        elif number in (signal.SIGTERM, signal.SIGHUP):  # The terminal sends the others to the command too.
            session.command.signal(number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        # A signal that came ignored stays so for the command, and nohup keeps its meaning.
        if signal.getsignal(number) != signal.SIG_IGN or not (is_command or number == signal.SIGHUP):
            signal.signal(number, on_signal)


def _verdict(report: Report, options: Options) -> int:
    """A failure is also told on stderr when the text, which has it, went to a file."""
    for check in report.checks if not isinstance(options.output, int) else ():
        if not check.passed:
            _notify(check.message or check.rule)
    return 0 if report.passed else BudgetError.exit_status
