"""What to tell someone whose FUNC is no native function, but may be one that the program interprets or compiles."""

import re

from c2sys.base.text import from_system
from c2sys.symbols.modules import Module
from c2sys.symbols.spec import Spec

_SURVEY = "a survey, with no FUNC, and --tree under a native function show"
_JAVASCRIPT = f"c2sys cannot count the calls of a JavaScript function; {_SURVEY} them, under node --perf-basic-prof"
_JAVA = (
    f"c2sys cannot count the calls of a Java method; {_SURVEY} them, "
    "under java -XX:+PreserveFramePointer and after jcmd PID Compiler.perfmap"
)


def interpreted_cause(spec: Spec, modules: list[Module]) -> str | None:
    """The advice for a FUNC that was not found, if the program is an interpreter that c2sys knows."""
    if spec.module not in (None, "js", "node", "java", "python") or spec.pattern.address is not None:
        return None
    if any(module.name == "libjvm.so" for module in modules):
        return f"no native function has that name, and {_JAVA}"
    if any(re.fullmatch(r"(lib)?node(js)?(\.so.*)?", module.name) for module in modules):
        return f"no native function has that name, and {_JAVASCRIPT}"
    if any(module.binary.named(["_PyRuntime"]) for module in modules) and not _is_of_python_itself(spec.pattern.text):
        name = from_system(spec.pattern.text)
        example = f"py:{name}" if "." in name else f"py:MODULE.{name}"
        return f"no native function has that name; for a Python function, write {example}"
    return None


def _is_of_python_itself(name: str) -> bool:
    return name.startswith(("Py", "_Py"))
