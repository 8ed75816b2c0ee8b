"""The name of a test's entry: its node id, as that is whatever the options."""

from __future__ import annotations

import inspect
import os
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import pytest

from c2sys.base.text import from_system

_WITH_FILES = ("--syscall-report", "--syscall-baseline")


class Names:
    """Undoes what `--dist loadgroup` adds to a node id, and what the path of a report can do to it."""

    def __init__(self, config: pytest.Config) -> None:
        self._has_groups = bool(getattr(config.option, "loadgroup", False))
        self._actual_root = config.rootpath
        self._root = _intended_root(config)

    @property
    def has_root_moved(self) -> bool:
        return self._root != self._actual_root

    def of(self, item: pytest.Item) -> str:
        name = item.nodeid
        if self._has_groups and item.get_closest_marker("xdist_group"):
            name = name.rpartition("@")[0] or name
        if self.has_root_moved:
            _, separator, rest = name.partition("::")
            name = os.path.relpath(getattr(item, "path", None) or item.fspath, self._root) + separator + rest
        return from_system(name)


def _intended_root(config: pytest.Config) -> Path:
    """pytest picks its root folder before it knows a plugin's options, so it takes a FILE that exists for a test."""
    words = list(map(str, config.invocation_params.args))
    files = [word for option, word in pairwise(words) if option in _WITH_FILES]
    if not any(map(os.path.exists, files)):
        return config.rootpath
    given = {
        "inifile": config.option.inifilename,
        "args": [word for word in words if word not in files and word in config.option.file_or_dir],
        "rootdir_cmd_arg": config.option.rootdir,
        "invocation_dir": config.invocation_params.dir,
    }
    with suppress(ImportError, TypeError):  # It is no public function, and its parameters differ between versions.
        from _pytest.config.findpaths import determine_setup

        keywords: dict[str, Any] = {name: given.get(name) for name in inspect.signature(determine_setup).parameters}
        return determine_setup(**keywords)[0]
    return config.rootpath
