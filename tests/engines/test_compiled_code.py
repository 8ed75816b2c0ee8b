"""The C that ships compiled, and the Python structures that mirror it."""

import ctypes
import enum
import re
import subprocess
import sys
from importlib import import_module

import pytest
from support import MACHINE, ROOT, lacking, need

from c2sys.engines.core import layout as core
from c2sys.engines.inline.agent import layout as inline
from c2sys.engines.inline.patching import stubs
from c2sys.report.model import OUTCOMES
from c2sys.runtimes.interface import Landing

sys.path.insert(0, str(ROOT / "scripts"))
build_engines, generate_layouts = map(import_module, ("build_engines", "generate_layouts"))


def need_pinned_toolchain():
    need(*(str(build_engines.TOOLCHAIN / name) for name in ("clang", "ld.lld", "llvm-strip")))
    version = subprocess.check_output([build_engines.TOOLCHAIN / "clang", "--version"], text=True)
    if build_engines.COMPILER_VERSION not in version:
        lacking(build_engines.COMPILER_VERSION)


@pytest.mark.parametrize("architecture", build_engines.ARCHITECTURES)
@pytest.mark.parametrize(
    ("engine", "name"), [("bpf", "engine.{}.o"), ("inline", "agent.{}.elf"), ("python", "hook.{}.elf")]
)
def test_the_objects_match_their_source(tmp_path, engine, name, architecture):
    shipped = (ROOT / "c2sys" / build_engines.FOLDERS[engine] / name.format(architecture)).read_bytes()
    assert build_engines.source_digest(engine, architecture).encode() in shipped, "run make engines"
    need_pinned_toolchain()
    assert build_engines.BUILDERS[engine](architecture, tmp_path).read_bytes() == shipped, "run make engines"


@pytest.mark.parametrize("header", [generate_layouts.CORE, generate_layouts.AGENT, generate_layouts.HOOK])
def test_the_layouts_match_their_source(header):
    need_pinned_toolchain()
    shipped = (ROOT / "c2sys" / header).with_name("layout.py").read_text()
    assert generate_layouts.layout(header) == shipped, "run make engines"


def claims_of(module):
    """What the module says, as C expressions and their values."""
    for name, thing in vars(module).items():
        if (
            isinstance(thing, type)
            and issubclass(thing, ctypes.Structure | ctypes.Union)
            and thing.__module__ == module.__name__
        ):
            struct = ("union " if issubclass(thing, ctypes.Union) else "struct ") + re.sub(
                r"(?<!^)([A-Z])", r"_\1", name
            ).lower()
            yield f"sizeof({struct})", ctypes.sizeof(thing)
            for field in [field for field, _ in thing._fields_ if field != "_alignment"]:
                yield f"offsetof({struct}, {field})", getattr(thing, field).offset
                yield f"sizeof((({struct} *)0)->{field})", getattr(thing, field).size
        elif isinstance(thing, enum.EnumType):
            yield from ((member.name, member.value) for member in thing)
        elif name.isupper() and isinstance(thing, int):
            yield name, thing


def test_ctypes_lays_each_structure_out_as_the_c_compiler_does():
    need("gcc")
    claims = [*claims_of(core), *claims_of(inline), *((name.upper(), value) for value, name in enumerate(OUTCOMES))]
    claims += [("NATIVE_LANDING", Landing.NATIVE), ("RECOVERED", Landing.RECOVERED), ("ENDED", Landing.ENDED)]
    claims += [("sizeof(struct stub)", stubs.HEADER.size)]
    assert len(claims) > 300
    lines = [f'_Static_assert({left} == {int(right)}ULL, "Python has {int(right)}");' for left, right in claims]
    source = '#include "agent.h"\n#include "offsets.h"\n' + "\n".join(lines)
    folders = [f"-I{ROOT}/c2sys/{folder}" for folder in ("engines/core", "engines/inline/agent", f"arch/{MACHINE}")]
    result = subprocess.run(
        ["gcc", "-fsyntax-only", "-xc", *folders, "-"], input=source, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
