"""Code that the loader rewrites must run as it is in memory, and not as its file has it."""

import pytest
from support import per_call, warnings

from c2sys.report.warnings import INEXACT

COMPILE = "$CC -O2 -fcf-protection=none -Wl,-z,notext $SRC/relocated_text.c"
LIBRARY = f"{COMPILE} -DLIBRARY -shared -fPIC -o library.so"
RECIPES = {
    "program": f"{COMPILE} -pie -fPIE -o prog",
    "loaded": f"{LIBRARY} && {COMPILE} -DHOST -o prog",
    "linked": f"{LIBRARY} && {COMPILE} -DHOST -Wl,--no-as-needed ./library.so -o prog",
}


@pytest.mark.parametrize("place", RECIPES)
def test_text_relocations(each_lab, place):
    each_lab.build(RECIPES[place])
    report = each_lab.trace("target")
    expected = ({}, {"unprobed"}) if each_lab.engine == "bpf" else ({1: 5}, set())
    assert (per_call(report["functions"][0]), warnings(report) & INEXACT) == expected
    assert each_lab.engine != "ptrace" or not warnings(report), "the other engines' warnings recommend this one"
