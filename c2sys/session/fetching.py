"""--debuginfod: downloading what the targets lack before any of them is touched, however long that takes."""

from collections.abc import Callable
from contextlib import suppress

from c2sys.base.text import from_system
from c2sys.errors import Error
from c2sys.protocol.request import Request
from c2sys.session.options import Options
from c2sys.session.target_modules import target_modules
from c2sys.symbols.debuginfod import Fetcher
from c2sys.symbols.modules import Library, Module


def fetch_debug_files(
    options: Options, request: Request, notify: Callable[[str], None], keep_waiting: Callable[[], bool] = lambda: True
) -> None:
    fetcher = Fetcher()
    lacking = {each.binary: each for each in _modules(options, request) if each.binary.missing_build_id}
    if lacking:
        first, *others = lacking.values()
        notify(f"asking debuginfod for the symbols of {first.name}" + f" and {len(others)} more" * bool(others))
    for binary, module in lacking.items():
        is_missing = fetcher.complete(binary, keep_waiting).missing_build_id
        if fetcher.failure:
            notify(f"cannot fetch debug files: {fetcher.failure}; check DEBUGINFOD_URLS. Going on without them")
        if fetcher.failure or not keep_waiting():
            return
        if is_missing and module.is_executable:
            notify(f"no debuginfod server has the symbols of {from_system(module.path)}")


def _modules(options: Options, request: Request) -> list[Module]:
    """A script has none, and what is wrong with a target is for the run itself to say."""
    with suppress(Error):
        return target_modules(options, request, Library())
    return []
