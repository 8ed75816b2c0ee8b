"""The part of the hook that needs no target."""

import runpy
from fnmatch import fnmatchcase

from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT

matches = runpy.run_path(str(ROOT / "c2sys/python/hook/c2sys_hook.py"))["_matches"]


@settings(max_examples=1000)
@given(st.text("ab.*?", max_size=7), st.text("ab.", max_size=7))
def test_globs_match_as_in_the_shell(pattern, name):
    assert matches(pattern, name) == fnmatchcase(name, pattern)
