"""The command line: its options, its help, what a shell offers on Tab, and the values that its words give."""

import os
import re
from itertools import takewhile
from typing import Any

import click
from click.shell_completion import CompletionItem

from c2sys.arch import syscall_numbers
from c2sys.base.text import alternatives, printable
from c2sys.engines.catalog import AUTO, choices, engines
from c2sys.errors import UsageError
from c2sys.linux import procfs
from c2sys.syscalls.selection import classes

WIDTH = 80
_FORMS = (
    "[OPTIONS] -p PID FUNC...          attach; Ctrl-C prints the summary",
    "[OPTIONS] FUNC... -- COMMAND...   run a command to its end",
    "[OPTIONS] -p PID, or -- COMMAND   no FUNC: find those worth tracing",
    "[OPTIONS] --load FILE...          show or merge saved reports",
)
# click does not rewrap a paragraph that starts with \b.
_SUMMARY = """\b
Count the system calls that each call of a function causes, and time it.
FUNC is [MODULE:]NAME: a symbol, a C++, Rust or Go name, a glob, or 0xADDRESS.
"""
_EXAMPLES = """\b
c2sys --top -p $(pidof redis-server) flushAppendOnlyFile
c2sys --max fsync=0 -- make test
"""
_EPILOG = """\b
Exit status: the command's own; 123 for a broken budget; 125 if c2sys failed.
See man c2sys, which also says how to turn on completion in your shell.
"""


def _complete_files(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    return [CompletionItem(typed, type="file")]


def _complete_engines(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    return [CompletionItem(name) for name in choices() if name.startswith(typed)]


def _complete_syscalls(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    """Complete the last name of a list such as `!read,%ne`."""
    start = max(map(typed.rfind, ",!=")) + 1
    names = sorted([*syscall_numbers.ALL_NAMES, *classes()])
    return [CompletionItem(typed[:start] + name) for name in names if name.startswith(typed[start:])]


def _complete_pids(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    """Complete the last process id of a list, and describe each by its name."""
    start = typed.rfind(",") + 1
    found = [pid for pid in procfs.processes() if str(pid).startswith(typed[start:]) and pid != os.getpid()]
    return [CompletionItem(f"{typed[:start]}{pid}", help=printable(procfs.name(pid))) for pid in sorted(found)]


def _complete_words(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    """Arguments are files after `--` and with --load. Otherwise they are FUNCs, or leading process ids."""
    if context.params.get("load") or context.params.get("command") is not None:
        return _complete_files(context, parameter, typed)
    return _complete_pids(context, parameter, typed) if typed.isdigit() else []


# By the placeholder of an option's value.
_COMPLETIONS = {
    "PID": _complete_pids,
    "SET": _complete_syscalls,
    "ENGINE": _complete_engines,
    "FILE": _complete_files,
}


class _Command(click.Command):
    """Extends click's command with a help that has its options in groups, and keeps what follows `--` apart."""

    def __init__(self, groups: dict[str, list[click.Option]]) -> None:
        options = [option for group in groups.values() for option in group]
        words = click.Argument(["words"], nargs=-1, shell_complete=_complete_words)
        super().__init__("c2sys", params=[*options, words], help=_SUMMARY, add_help_option=False)
        self._groups = groups

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Split off the command first: click would swallow the `--`, and mix the command with the FUNCs."""
        split = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:split])
        ctx.params["command"] = args[split + 1 :] if split < len(args) else None
        return rest

    def format_usage(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for index, form in enumerate(_FORMS):
            formatter.write_usage(ctx.command_path, form, prefix=" " * len("Usage: ") if index else None)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, options in self._groups.items():
            with formatter.section(title):
                formatter.write_dl([record for option in options if (record := option.get_help_record(ctx))])

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            formatter.write_text(_EXAMPLES)
        formatter.write_paragraph()
        formatter.write_text(_EPILOG)


def command() -> click.Command:
    """Make the parser, which also gives the help and the completions."""
    return _Command(
        {
            "What to trace": _targets(),
            "What to show": _views(),
            "Where to write (- is stdout)": _files(),
            "Budgets and saved reports": _budgets(),
            "Other": _others(),
        }
    )


def _option(names: str, metavar: str | None, summary: str, **details: Any) -> click.Option:
    details |= {"metavar": metavar} if metavar else {"is_flag": True}
    return click.Option(names.split(), help=summary, shell_complete=_COMPLETIONS.get(metavar or ""), **details)


def _targets() -> list[click.Option]:
    return [
        _option("-p --pid pids", "PID", "attach to all its threads; repeatable", multiple=True),
        _option("--children", None, "also attach to descendants that already exist"),
        _option("-f --follow/--no-follow", None, "trace new child processes; on by default", default=True),
        _option("--until", "FUNC", "end each call when this returns; repeatable", multiple=True),
        _option("--spawned", None, "also count threads and children that a call starts"),
        _option("-d --duration", "TIME", "stop after 10, 1.5s, 200ms or 2m"),
        _option("-n --count", "N", "stop after N finished calls", type=int),
        _option("-e --syscalls", "SET", "count only read,write or %net or !futex", multiple=True),
        _option("-P --path", "GLOB", "count only syscalls on files that match", multiple=True),
        _option("-l --list listing", None, "list the functions that match; trace nothing"),
        _option("--engine", "ENGINE", _engine_summary(), default=AUTO),
        _option("--overhead", "PERCENT", "trace a sample of calls, at about this cost"),
    ]


def _views() -> list[click.Option]:
    return [
        _option("-q --quiet", None, "the summary only, no line per call"),
        _option("-v --verbose", None, "each call's syscalls, with arguments and results"),
        _option("-Z --failed-only", None, "as -v, but only the syscalls that failed"),
        _option("--min-syscalls", "N", "lines only for calls with N or more (default 1)", type=int),
        _option("--min-latency", "TIME", "lines only for calls at least this slow"),
        _option("--label", "EXPR", "group by arg1, str(arg0), retval, domain->name", multiple=True),
        _option("--label-mask", "REGEX", "replace each match in a label by ?"),
        _option("--slowest", "N", "keep each function's N slowest calls (default 10)", type=int),
        _option("--tree", None, "the call tree, with each path's syscalls"),
        _option("--files", None, "syscalls by file, and findings of waste"),
        _option("-F --flow", None, "entries, returns and syscalls as they happen"),
        _option("--profile", None, "sample user and kernel stacks; FUNC is optional"),
        _option("--hz", "N", "samples a second (default 997)", type=int),
        _option("--top", None, "a live table of the last second, and slow calls"),
        _option("-i --interval", "TIME", "print the summary and export this often"),
    ]


def _files() -> list[click.Option]:
    return [
        _option("-o --output", "FILE", "the text (default: stdout; stderr with --)"),
        _option("--json", "FILE", "the report, for --load and for programs"),
        _option("--html", "FILE", "one offline page, with a flame graph"),
        _option("--folded", "FILE", "stacks for flame graph tools"),
        _option("--timeline", "FILE", "calls and syscalls for Perfetto"),
        _option("--metrics", "FILE", "Prometheus text"),
    ]


def _budgets() -> list[click.Option]:
    return [
        _option("--max", "[SYSCALL=]N[@FUNC]", "a limit per call, or with no FUNC per run: fsync=0", multiple=True),
        _option("--baseline", "FILE", "compare with a saved report"),
        _option("--max-growth", "PERCENT", "fail if syscalls per call grew by more"),
        _option("--no-new-syscalls", None, "fail on a kind that the baseline lacks"),
        _option("--load", None, "the arguments are reports to show or merge"),
    ]


def _others() -> list[click.Option]:
    return [
        _option("--debuginfod", None, "fetch missing debug files from DEBUGINFOD_URLS"),
        _option("--debug", None, "log what c2sys decides, to stderr"),
        _option("--version", None, "print the version"),
        _option("-h --help", None, "print this help"),
    ]


def _engine_summary() -> str:
    notes = {name: " (as root)" for name, engine in engines().items() if engine.needs_root}
    notes[AUTO] = " (default)"
    return alternatives(name + notes.get(name, "") for name in choices())


def parse(context: click.Context, arguments: list[str]) -> dict[str, Any]:
    """Return each option's value by its name, the other arguments as `words`, and those after `--` as `command`."""
    try:
        context.command.parse_args(context, arguments)
    except click.ClickException as error:
        raise UsageError(f"{' '.join(error.format_message().split()).rstrip('.')}; see c2sys --help") from None
    values = dict(context.params)
    values["pids"] = [_pid(word) for text in values["pids"] for word in re.findall(r"[^,\s]+", text) or [text]]
    values["syscalls"] = _one_set(values["syscalls"])
    values["earlier_labels"], values["label"] = values["label"][:-1], (None, *values["label"])[-1]
    return values | {name: _percent(name, values[name]) for name in ("overhead", "max_growth")}


def with_targets(values: dict[str, Any], words: tuple[str, ...]) -> dict[str, Any]:
    """Add the words as FUNCs. Without `--`, the leading ones that are all digits are process ids."""
    leading: list[str] = []
    if values["command"] is None:
        leading = list(takewhile(lambda word: word.isascii() and word.isdigit(), words))
    return values | {"pids": [*values["pids"], *map(_pid, leading)], "functions": words[len(leading) :]}


def _one_set(texts: tuple[str, ...]) -> str | None:
    if len(texts) <= 1:
        return texts[0] if texts else None
    sets = [re.sub(r"^(trace|t)=", "", text) for text in texts]
    if any(text.startswith("!") for text in sets):
        raise UsageError("-e with ! cannot be repeated; write one list, such as !futex,poll")
    return ",".join(sets)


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
