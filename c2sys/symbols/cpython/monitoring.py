"""Knowing a sys.monitoring tool that could tell that Python has a frame evaluator.

With one, a call of a Python function ends in C_RETURN or C_RAISE as if it were native, and a generator that a loop has
exhausted gives RAISE in place of STOP_ITERATION. Python's own profilers and tracers take no notice of either.
"""

from c2sys.symbols.cpython.codes import Objects
from c2sys.symbols.cpython.functions import in_sys

_DEBUGGER_ID = 0
_INT_DIGITS = 24


def would_notice(objects: Objects, interpreter: int, arguments: int) -> bool:
    """Say whether the three arguments of register_callback are those of such a tool. Raises Unreadable."""
    tool, event, callback = (objects.word(arguments + 8 * index) for index in range(3))
    if objects.type_name(callback) in ("NoneType", "builtin_function_or_method"):
        return False
    # A debugger stops alike for both ends of a generator, since code that is not yet warm gives RAISE anyway.
    names = ["C_RETURN", "C_RAISE", *([] if _small_int(objects, tool) == _DEBUGGER_ID else ["STOP_ITERATION"])]
    events = [in_sys(objects, interpreter, f"monitoring.events.{name}") for name in names]
    return _small_int(objects, event) in [_small_int(objects, each) for each in events if each]


def _small_int(objects: Objects, value: int) -> int:
    return objects.word(value + _INT_DIGITS) & 0xFFFFFFFF
