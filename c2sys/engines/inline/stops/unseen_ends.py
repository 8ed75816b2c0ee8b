"""The inline engine's part in finding a call of --until's function that no probe has seen. See engines/until.py."""

from ctypes import c_uint64

from c2sys.arch import cpu
from c2sys.base.words import WORD_MASK
from c2sys.engines import until
from c2sys.engines.core import layout as core
from c2sys.engines.inline.agent.counters import NO_FUNCTION, Counters, calls_on
from c2sys.engines.inline.agent.layout import Workspace
from c2sys.engines.inline.space import AgentSpace
from c2sys.engines.inline.stops.slow_path import SlowPath
from c2sys.tracee.probing import StopHooks


def look_for_unseen_end(
    hooks: StopHooks, space: AgentSpace, counters: Counters, slow_path: SlowPath, workspace: Workspace
) -> None:
    """Serve a thread whose calls have just begun outside any frame of that function."""
    thread, results = hooks.thread, counters.results
    registers = (c_uint64 * cpu.register_count)(*workspace.registers[: cpu.register_count])
    for stack, top in slow_path.stacks():
        begun = [
            call.record for call in calls_on(stack, results.pool, top) if call.frame.ticket == workspace.upcall.ticket
        ]
        if not begun:
            continue
        may_have_one = top or until.has_old_frames(hooks)
        end = (
            until.find_unseen_end(space.run, thread.space, registers, space.patches.in_program)
            if may_have_one
            else None
        )
        if end is None:
            if owner := counters.state.core if top else counters.threads.record_of(thread):
                owner.knows_ends = True
        elif end.return_address and stack.depth < core.MOST_FRAMES:
            space.probe_return(thread, end.return_address)
            _add_closing_frame(stack, end.cfa - top, end.return_address)
        else:
            for record in begun:
                until.warn_of_skipped_call(space.run, results.names_of(record)[0], is_only_one=True)
                record.stage, record.ticket = core.Stage.COUNTED, 0


def _add_closing_frame(stack: core.Stack, position: int, return_address: int) -> None:
    """Put it just above the carriers, since it is older than any other frame."""
    frames = [core.Frame.from_buffer_copy(frame) for frame in stack.frames[: stack.depth]]
    closing = core.Frame(position, return_address, WORD_MASK, function=NO_FUNCTION, role=core.FrameRole.CLOSING)
    frames.insert(sum(frame.role == core.FrameRole.CARRIER for frame in frames), closing)
    stack.frames[: len(frames)] = frames
    stack.depth = len(frames)
