"""What a shell offers when Tab is pressed. click speaks to bash, zsh and fish; these are the candidates."""

import os

import click
from click.shell_completion import CompletionItem

from c2sys.arch import syscall_numbers
from c2sys.base.text import printable
from c2sys.engines.catalog import choices
from c2sys.linux import procfs
from c2sys.syscalls.selection import classes


def files(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    return [CompletionItem(typed, type="file")]


def engine_names(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    return [CompletionItem(name) for name in choices() if name.startswith(typed)]


def syscall_sets(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    """Complete the last name of a list such as `!read,%ne`."""
    start = max(map(typed.rfind, ",!=")) + 1
    names = sorted([*syscall_numbers.ALL_NAMES, *classes()])
    return [CompletionItem(typed[:start] + name) for name in names if name.startswith(typed[start:])]


def pids(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    """Complete the last process id of a list, and describe each by its name."""
    start = typed.rfind(",") + 1
    found = [int(entry) for entry in os.listdir("/proc") if entry.isdigit() and entry.startswith(typed[start:])]
    return [
        CompletionItem(f"{typed[:start]}{pid}", help=printable(procfs.name(pid)))
        for pid in sorted(found)
        if pid != os.getpid()
    ]


def words(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    """Arguments are files after `--` and with --load. Otherwise they are FUNCs, or leading process ids."""
    if context.params.get("load") or context.params.get("command") is not None:
        return files(context, parameter, typed)
    return pids(context, parameter, typed) if typed.isdigit() else []
