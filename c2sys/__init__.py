"""Count the system calls that one call of a function causes, in a running Linux program."""

from c2sys.version import VERSION as __version__

# Everything is imported on first use: pytest loads this package at every start, for the plugin.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from c2sys.api import Report, Tracing, attach, load, trace
    from c2sys.blocks import Block, block
    from c2sys.errors import (
        AttachError,
        BudgetError,
        CommandError,
        CommandNotFoundError,
        Error,
        FunctionNotFoundError,
        ReportError,
        UsageError,
    )
    from c2sys.report.histogram import Histogram
    from c2sys.report.model import Function

__all__ = [
    "AttachError",
    "Block",
    "BudgetError",
    "CommandError",
    "CommandNotFoundError",
    "Error",
    "Function",
    "FunctionNotFoundError",
    "Histogram",
    "Report",
    "ReportError",
    "Tracing",
    "UsageError",
    "__version__",
    "attach",
    "block",
    "load",
    "trace",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'c2sys' has no attribute {name!r}")
        from importlib import import_module  # Here, for start-up time.

        modules = {"Function": "report.model", "Histogram": "report.histogram", "Block": "blocks", "block": "blocks"}
        module = "errors" if name.endswith("Error") else modules.get(name, "api")
        return getattr(import_module(f"c2sys.{module}"), name)

    def __dir__() -> list[str]:
        return __all__
