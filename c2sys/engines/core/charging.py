"""The tracer's own changes to the record of an open call, whose thread is stopped. As `charge_call` in syscalls.h."""

import errno

from c2sys.engines.core import layout
from c2sys.syscalls.results import is_error
from c2sys.tracee.restarts import RESTARTING


def find_row(call: layout.Call, identity: int, may_add: bool) -> int | None:
    """The index of a syscall's row."""
    used = min(call.row_count, layout.MOST_ROWS)
    index = next((index for index in range(used) if call.rows[index].id == identity), None)
    if index is None and may_add and used < layout.MOST_ROWS:
        call.rows[used], call.row_count = layout.Row(identity), used + 1
        return used
    return index


def add_result(call: layout.Call, index: int, result: int, times: int) -> None:
    """Note what a syscall has returned. With `times` at -1, take that back."""
    row = call.rows[index]
    if not is_error(result):
        row.results += times * result
    elif row.errors + times >= 0:
        row.errors += times
        _add_failure(call, index << 16 | (errno.EINTR if result in RESTARTING else -result), times)


def _add_failure(call: layout.Call, kind: int, times: int) -> None:
    used = min(call.failure_count, layout.MOST_FAILURES)
    if failure := next((each for each in call.failures[:used] if each.kind == kind), None):
        failure.count = max(failure.count + times, 0)
    elif times > 0 and used < layout.MOST_FAILURES:
        call.failures[used], call.failure_count = layout.Failure(kind, times), used + 1
