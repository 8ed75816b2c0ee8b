"""--list: the functions that match, found without tracing anything."""

import sys

from c2sys.errors import Error, UsageError
from c2sys.lookup.search import Search
from c2sys.output.notices import print_notice
from c2sys.output.tables import table
from c2sys.python import python_functions
from c2sys.session.options import Options
from c2sys.session.target_modules import fetch_debug_files, target_modules
from c2sys.symbols import names
from c2sys.symbols.modules import Library
from c2sys.symbols.tables import Kind, Symbol


def list_functions(options: Options) -> tuple[str, Error | None]:
    """The table, and the error if some FUNC matched nothing."""
    for name in ("json", "html", "folded", "timeline", "metrics", "max", "baseline", "top"):
        if getattr(options, name):
            raise UsageError(f"--list traces nothing, so --{name} has no report to work on; drop one of them")
    if python_functions([*options.functions, *options.until]):
        raise UsageError("--list cannot see Python functions before they run; try a survey, with no FUNC")
    request = options.request()
    library = Library()
    search = Search(request.functions, request.until)
    if request.debuginfod:
        fetch_debug_files(options, request, print_notice)
    modules = target_modules(options, request, library)
    rows = dict.fromkeys(
        (f"{match.symbol.address:#x}", module.name, _describe(match.symbol))
        for module in modules
        for match in search.matches(module)
    )
    # A name stays on one line however long it is, so that it can be copied.
    lines = table(("address", "module", "function"), rows, left=(1, 2), room=sys.maxsize) if rows else []
    return "".join(line + "\n" for line in lines), search.error(library.problems) if search.missing() else None


def _describe(symbol: Symbol) -> str:
    return (
        (names.full_name(symbol) or "(no symbol)")
        + names.split_clone(symbol)[1]
        + " (IFUNC)" * (symbol.kind is Kind.IFUNC)
    )
