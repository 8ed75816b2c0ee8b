"""Which files a run writes, checked before it begins."""

import os
from collections.abc import Sequence

from c2sys.base.text import from_system
from c2sys.errors import UsageError
from c2sys.output.files import Destination, identity
from c2sys.session.options import Options

_EXPORTS = ("json", "metrics", "folded", "html", "timeline")
_BEING_READ = "a report that is being read"


def takes_standard_output(options: Options) -> bool:
    """Whether one of the exports goes to stdout."""
    paths = (getattr(options, name) for name in _EXPORTS)
    return any(path is not None and Destination(path).is_standard_output for path in paths)


def checked_destinations(options: Options, inputs: Sequence[str], program: str | None) -> dict[str, Destination]:
    """Return each option's file, once it is known that it can be written and replaces nothing that the run needs."""
    paths = {name: getattr(options, name) for name in (*_EXPORTS, "output")}
    files = {name: Destination(path) for name, path in paths.items() if isinstance(path, str | os.PathLike)}
    owners = {identity(path): _BEING_READ for path in inputs}
    if options.baseline:
        owners[identity(options.baseline)] = _BEING_READ
    if program:
        owners[identity(program)] = "the program to be traced"
    for name, destination in files.items():
        destination.check()
        key = destination.identity
        is_update = name == "json" and owners.get(key) == _BEING_READ
        if key in owners and key != identity(os.devnull) and not is_update:
            raise UsageError(
                f"--{name} would write over {owners[key]}, {from_system(destination.name)}; choose another path"
            )
        owners[key] = f"the output of --{name}"
    return files
