"""The command line's options and its help."""

from typing import Any

import click

from c2sys.base.text import alternatives
from c2sys.cli import completion
from c2sys.engines.catalog import AUTO, choices, engines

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
c2sys -- git status
c2sys -p $(pidof redis-server) flushAppendOnlyFile
c2sys --tree --label 'str(arg0)' libc:fopen -- ./server
c2sys -q --max 7 --max fsync=0 'mail::Queue::flush' -- ./queue_test
c2sys --profile --html build.html -- make
"""
_EPILOG = """\b
Exit status: the command's own; 123 for a broken budget; 125 if c2sys failed.
See man c2sys, which also says how to turn on completion in your shell.
"""
# By the placeholder of an option's value.
_COMPLETIONS = {
    "PID": completion.pids,
    "SET": completion.syscall_sets,
    "ENGINE": completion.engine_names,
    "FILE": completion.files,
}


class _Command(click.Command):
    """A click command whose help has its options in groups, and that keeps what follows `--` apart."""

    def __init__(self, groups: dict[str, list[click.Option]]) -> None:
        options = [option for group in groups.values() for option in group]
        words = click.Argument(["words"], nargs=-1, shell_complete=completion.words)
        super().__init__("c2sys", params=[*options, words], help=_SUMMARY, add_help_option=False)
        self._groups = groups

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """click would swallow the `--`, and mix the command with the FUNCs."""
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
        _option("--spawned", None, "also count threads and children that a call starts"),
        _option("-d --duration", "TIME", "stop after 10, 1.5s, 200ms or 2m"),
        _option("-n --count", "N", "stop after N finished calls", type=int),
        _option("-e --syscalls", "SET", "count only read,write or %net or !futex", multiple=True),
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
        _option("--tree", None, "the call tree, with each path's syscalls"),
        _option("--files", None, "syscalls by file, and findings of waste"),
        _option("-F --flow", None, "entries, returns and syscalls as they happen"),
        _option("--profile", None, "sample user and kernel stacks; FUNC is optional"),
        _option("--hz", "N", "samples a second (default 997)", type=int),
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
        _option("--max", "[SYSCALL=]N[@FUNC]", "a limit per call: 7, fsync=0, 2@get; repeatable", multiple=True),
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
