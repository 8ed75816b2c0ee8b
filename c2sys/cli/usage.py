"""The command line's options and its help."""

from typing import Any

import click

from c2sys.version import VERSION

_SYNOPSIS = """\
Usage: c2sys [OPTIONS] -p PID FUNC...          attach; Ctrl-C prints the summary
       c2sys [OPTIONS] FUNC... -- COMMAND...   run a command to its end
       c2sys [OPTIONS] --load FILE...          show or merge saved reports

Count the system calls that each call of a function causes, and time it.
FUNC is [MODULE:]NAME: a symbol, a C++, Rust or Go name, a glob, or 0xADDRESS.
"""

_EXAMPLES = """
Examples:
  c2sys -p $(pidof redis-server) flushAppendOnlyFile
  c2sys --tree --label 'str(arg0)' libc:fopen -- ./server
  c2sys -q --max 7 --max fsync=0 'mail::Queue::flush' -- ./queue_test
  c2sys --profile --html build.html -- make

Exit status: the command's own; 123 for a broken budget; 125 if c2sys failed.
See man c2sys.
"""


def _option(names: str, metavar: str | None, summary: str, **details: Any) -> click.Option:
    details |= {"metavar": metavar} if metavar else {"is_flag": True}
    return click.Option(names.split(), help=summary, **details)


GROUPS = {
    "What to trace": [
        _option("-p --pid pids", "PID", "attach to all its threads; repeatable", multiple=True),
        _option("--children", None, "also attach to descendants that already exist"),
        _option("-f --follow/--no-follow", None, "trace new child processes; on by default", default=True),
        _option("-d --duration", "TIME", "stop after 10, 1.5s, 200ms or 2m"),
        _option("-n --count", "N", "stop after N finished calls", type=int),
        _option("-e --syscalls", "SET", "count only read,write or %net or !futex", multiple=True),
        _option("-l --list listing", None, "list the functions that match; trace nothing"),
        _option("--engine", "ptrace|bpf", "bpf counts in the kernel, and needs root", default="ptrace"),
        _option("--overhead", "PERCENT", "trace a sample of calls, at about this cost"),
    ],
    "What to show": [
        _option("-q --quiet", None, "the summary only, no line per call"),
        _option("-v --verbose", None, "each call's syscalls, with arguments and results"),
        _option("--min-syscalls", "N", "lines only for calls with N or more (default 1)", type=int),
        _option("--min-latency", "TIME", "lines only for calls at least this slow"),
        _option("--label", "EXPR", "group by arg1, str(arg0), retval, domain->name"),
        _option("--tree", None, "the call tree, with each path's syscalls"),
        _option("-F --flow", None, "entries, returns and syscalls as they happen"),
        _option("--profile", None, "sample user and kernel stacks; FUNC is optional"),
        _option("--hz", "N", "samples a second (default 997)", type=int),
        _option("-i --interval", "TIME", "print the summary and export this often"),
    ],
    "Where to write (- is stdout)": [
        _option("-o --output", "FILE", "the text (default: stdout; stderr with --)"),
        _option("--json", "FILE", "the report, for --load and for programs"),
        _option("--html", "FILE", "one offline page, with a flame graph"),
        _option("--folded", "FILE", "stacks for flame graph tools"),
        _option("--timeline", "FILE", "calls and syscalls for Perfetto"),
        _option("--metrics", "FILE", "Prometheus text"),
    ],
    "Budgets and saved reports": [
        _option("--max", "[SYSCALL=]N", "a limit per call: 7, fsync=0, %net=2; repeatable", multiple=True),
        _option("--baseline", "FILE", "compare with a saved report"),
        _option("--max-growth", "PERCENT", "fail if syscalls per call grew by more"),
        _option("--load", None, "the arguments are reports to show or merge"),
    ],
    "Other": [_option("--version", None, "print the version"), _option("-h --help", None, "print this help")],
}

PARSER = click.Command(
    "c2sys",
    add_help_option=False,
    params=[*(option for options in GROUPS.values() for option in options), click.Argument(["words"], nargs=-1)],
)
VERSION_TEXT = f"c2sys {VERSION}\n"


def help_text() -> str:
    lines = []
    for title, options in GROUPS.items():
        lines += ["", f"{title}:"]
        for option in options:
            names = f"{', '.join(option.opts + option.secondary_opts)} {option.metavar or ''}"
            lines.append(f"  {names:<28}{option.help}")
    return _SYNOPSIS + "\n".join(lines) + "\n" + _EXAMPLES
