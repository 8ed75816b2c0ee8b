"""Failures that a user can act on. Each message says what failed, why, and what to try."""

from typing import Any


class Error(Exception):
    """c2sys could not do its job. `report` is what it had found by then, if anything."""

    exit_status = 125
    report: Any = None  # A c2sys.Report or None; that class stands on this module, so it cannot be named here.


class UsageError(Error):
    """An option or an expression is wrong."""


class AttachError(Error):
    """A process cannot be traced."""


class FunctionNotFoundError(Error):
    """No traced process has a function of that name."""


class ReportError(Error):
    """A report cannot be read, written, merged or compared."""


class CommandError(Error):
    """The command exists, but cannot be run."""

    exit_status = 126


class CommandNotFoundError(CommandError):
    """The command does not exist."""

    exit_status = 127


class BudgetError(Error, AssertionError):
    """A budget was broken. As an AssertionError it fails a test instead of breaking it."""

    exit_status = 123
