"""The C that ships compiled, and the Python structures that mirror it."""

import ctypes
import enum
import re
import runpy
import subprocess

import pytest
from support import MACHINE, ROOT, need

from c2sys.engines.core import layout as core
from c2sys.engines.inline.agent import layout as inline
from c2sys.report.model import OUTCOMES
from c2sys.runtimes.interface import Landing

BUILD = runpy.run_path(str(ROOT / "scripts/build_engines.py"))
# The clang that built the objects in the repository: Debian 12's.
BUILT_BY = "clang version 14.0.6"


@pytest.mark.parametrize("architecture", BUILD["ARCHITECTURES"])
@pytest.mark.parametrize(("engine", "name"), [("bpf", "engine.{}.o"), ("inline", "agent.{}.elf")])
def test_the_objects_match_their_source(tmp_path, engine, name, architecture):
    shipped = (ROOT / "c2sys/engines" / BUILD["FOLDERS"][engine] / name.format(architecture)).read_bytes()
    assert BUILD["source_digest"](engine, architecture).encode() in shipped, "run make engines"
    need("clang", "llvm-strip", "ld.lld")
    rebuilt = BUILD["BUILDERS"][engine](architecture, tmp_path).read_bytes()
    if BUILT_BY not in subprocess.run(["clang", "--version"], capture_output=True, text=True, check=True).stdout:
        pytest.skip("another clang gives other bytes; the source's digest matched")
    assert rebuilt == shipped, "run make engines"


def claims_of(module):
    """What the module says, as C expressions and their values."""
    for name, thing in vars(module).items():
        if isinstance(thing, type) and issubclass(thing, ctypes.Structure) and thing.__module__ == module.__name__:
            struct = "struct " + re.sub(r"(?<!^)([A-Z])", r"_\1", name).lower()
            yield f"sizeof({struct})", ctypes.sizeof(thing)
            for field in [field for field, _ in thing._fields_ if field != "_alignment"]:
                yield f"offsetof({struct}, {field})", getattr(thing, field).offset
                yield f"sizeof((({struct} *)0)->{field})", getattr(thing, field).size
        elif isinstance(thing, enum.EnumType):
            yield from ((member.name, member.value) for member in thing)
        elif name.isupper() and isinstance(thing, int):
            yield name, thing


def test_python_and_c_agree_on_every_field_and_constant():
    need("gcc")
    claims = [*claims_of(core), *claims_of(inline), *((name.upper(), value) for value, name in enumerate(OUTCOMES))]
    claims += [("NATIVE_LANDING", Landing.NATIVE), ("RECOVERED", Landing.RECOVERED), ("ENDED", Landing.ENDED)]
    assert len(claims) > 300
    lines = [f'_Static_assert({left} == {int(right)}ULL, "Python has {int(right)}");' for left, right in claims]
    source = '#include "agent.h"\n#include "offsets.h"\n' + "\n".join(lines)
    folders = [f"-I{ROOT}/c2sys/{folder}" for folder in ("engines/core", "engines/inline/agent", f"arch/{MACHINE}")]
    result = subprocess.run(
        ["gcc", "-fsyntax-only", "-xc", *folders, "-"], input=source, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
