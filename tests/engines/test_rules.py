"""The call rules, on stacks that are only numbers. Stacks grow downwards."""

import ctypes
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, need

from c2sys.arch import cpu
from c2sys.engines.rules import ANOTHER_STACK, MOST_HANDLERS, MOST_STACK_CHECKS, FrameStack, StackSpan, TracedFrame
from c2sys.runtimes.interface import Landing

TOP, CALLER = 1 << 40, 0x401000
needs_pushed_address = pytest.mark.skipif(not cpu.call_push, reason="this CPU keeps return addresses in a register")


def frame(depth, function=1, return_address=CALLER, **facts):
    return TracedFrame(function, TOP - depth, return_address, **facts)


def nested(*depths):
    return FrameStack([frame(depth, function, CALLER + function) for function, depth in enumerate(depths)])


def intact(stack):
    """Reads memory in which every return address is still in its place."""
    return {each.position - cpu.call_push: each.return_address for each in stack.frames}.get


def test_a_return_ends_its_frame_and_those_within():
    stack = nested(0, 100, 200)
    assert [stack.ended_by_return(each.position, each.return_address) for each in stack.frames] == [3, 2, 1]


def test_a_return_needs_both_the_position_and_the_address():
    stack = FrameStack([frame(0)])
    assert stack.ended_by_return(TOP - 100, CALLER) == 0, "a recursive call returns to the same address"
    assert stack.ended_by_return(TOP, CALLER + 1) == 0


def test_tail_calls_end_with_one_return():
    assert FrameStack([frame(0, 1), frame(100, 2), frame(100, 3)]).ended_by_return(TOP - 100, CALLER) == 2


@pytest.mark.parametrize(
    ("old", "new", "ended"),
    [
        pytest.param(frame(0), frame(100), 0, id="recursion"),
        pytest.param(frame(0), frame(0, function=2, fingerprint=5), 0, id="a tail call"),
        pytest.param(frame(0, fingerprint=5), frame(0, fingerprint=5), 0, id="a jump to its own start"),
        pytest.param(frame(0, fingerprint=5), frame(0, fingerprint=6), 1, id="a new call from the same place"),
        pytest.param(frame(0), frame(0, return_address=CALLER + 1), 1, id="a new call from elsewhere"),
        pytest.param(frame(0, ends_unseen=True), frame(0), 1, id="the last return could not be seen"),
        pytest.param(frame(100), frame(0), 1, id="a call from higher up"),
    ],
)
def test_an_entry(old, new, ended):
    assert FrameStack([old]).abandoned_before(new) == ended


def test_a_syscall_from_above_ends_the_frames_below():
    stack = nested(0, 100, 200)
    assert [stack.abandoned_at(TOP - depth, intact(stack)) for depth in (300, 200, 199, 50, -1)] == [0, 0, 1, 2, 3]


def test_a_frame_that_never_returns_is_never_abandoned_at_a_syscall():
    assert FrameStack([frame(0, never_returns=True), frame(100)]).abandoned_at(TOP + 100, lambda address: 7) == 1


@needs_pushed_address
@pytest.mark.parametrize(("word", "ended"), [(CALLER, 0), (CALLER + 1, 1), (0, 0), (None, 0)])
def test_a_return_address_that_has_been_overwritten(word, ended):
    assert FrameStack([frame(0)]).abandoned_at(TOP - 100, {TOP - cpu.call_push: word}.get) == ended


def test_positions_do_not_compare_after_a_switch_of_stacks():
    stack = nested(0)
    assert (stack.abandoned_at(TOP - ANOTHER_STACK, intact(stack)), stack.has_switched) == (0, False)
    assert (stack.abandoned_at(TOP - ANOTHER_STACK - 1, intact(stack)), stack.has_switched) == (0, True)
    assert stack.abandoned_at(TOP + 100, intact(stack)) == stack.abandoned_before(frame(-100)) == 0


@pytest.mark.parametrize("sp", [TOP + 5000, TOP - 2 * ANOTHER_STACK])
def test_a_handler_on_another_stack_ends_nothing(sp):
    stack = nested(0)
    stack.enter_handler(TOP - 100)
    assert stack.abandoned_at(sp, intact(stack)) == stack.abandoned_before(frame(TOP - sp)) == 0
    assert not stack.has_switched
    stack.leave_handler()
    assert stack.abandoned_at(TOP + 5000, intact(stack)) == 1


def test_handlers_are_remembered_only_during_a_call_and_up_to_a_cap():
    idle, busy = FrameStack(), nested(0)
    for sp in range(MOST_HANDLERS + 1):
        idle.enter_handler(sp)
        busy.enter_handler(sp)
    idle.leave_handler()
    assert (idle.handlers, busy.handlers) == ([], list(range(MOST_HANDLERS)))


def test_a_reset_forgets_handlers_and_switches():
    stack = FrameStack([], [TOP], has_switched=True)
    stack.reset()
    assert (stack.handlers, stack.has_switched) == ([], False)


def test_the_end_of_a_context_ends_every_frame():
    assert nested(0, 100).left_by_jump(Landing.ENDED, 0, 0) == 2


def test_a_recovery_lands_in_a_function_that_the_survivor_calls():
    assert nested(0, 100, 200).left_by_jump(Landing.RECOVERED, 0, TOP - 100 - cpu.call_push) == 2


class PythonRules:
    """Uses a `FrameStack` as the ptrace engine does. It has the same methods as programs/core_host/rules.c."""

    def start(self):
        self._stack = FrameStack()

    def depth(self):
        return len(self._stack.frames)

    def has_switched(self):
        return self._stack.has_switched

    def on_entry(self, sp):
        new = TracedFrame(1, sp, CALLER, level=len(self._stack.handlers))
        self._end(self._stack.abandoned_before(new))
        self._stack.frames.append(new)

    def on_return(self, sp):
        self._end(self._stack.ended_by_return(sp, CALLER))

    def on_signal(self, sp):
        self._stack.enter_handler(sp)

    def on_sigreturn(self):
        self._stack.leave_handler()

    def on_syscall(self, sp):
        self._end(self._stack.abandoned_at(sp, intact(self._stack)))

    def on_jump(self, start, end):
        self._end(self._stack.left_by_jump(Landing.NATIVE, start, end))

    def _end(self, count):
        del self._stack.frames[self.depth() - count :]
        if count and not self._stack.frames:
            self._stack.reset()


@pytest.fixture(scope="module", params=["Python", "C"])
def rules(request):
    return PythonRules() if request.param == "Python" else request.getfixturevalue("core")


@pytest.fixture(scope="module")
def core(tmp_path_factory):
    need("gcc")
    host, library = ROOT / "tests/programs/core_host", tmp_path_factory.mktemp("core") / "rules.so"
    folders = [f"-I{folder}" for folder in (host, ROOT / "c2sys/engines/core", ROOT / "c2sys/arch" / cpu.name)]
    subprocess.run(["gcc", "-O1", "-shared", "-fPIC", *folders, host / "rules.c", "-o", library], check=True)
    core = ctypes.CDLL(library)
    core.has_switched.restype = ctypes.c_bool
    core.on_jump.argtypes = [ctypes.c_int64] * 2
    for function in (core.on_entry, core.on_return, core.on_signal, core.on_syscall):
        function.argtypes = [ctypes.c_int64]
    return core


def test_a_call_that_begins_while_the_probes_are_taken_out_is_not_counted(core):
    core.start()
    core.on_entry(TOP)
    core.on_return(TOP)
    assert core.calls_counted() == 1
    core.close_core()
    core.on_entry(TOP)
    core.on_return(TOP)
    assert (core.calls_counted(), core.depth()) == (1, 0)


class Thread:
    """A thread whose true frames are known, and that tells the rules what an engine would."""

    def __init__(self, rules, alternate_top):
        self.rules = rules
        self.sp = TOP
        self._alternate_top = alternate_top
        self._is_on_alternate = False
        # Everything that is running, the outermost first: what it is, and its caller's state.
        self.running = []

    def count(self, kind):
        return sum(what == kind for what, *_ in self.running)

    def _begin(self, what, sp):
        self.running.append((what, self.sp, self._is_on_alternate))
        self.sp = sp

    def call(self, size, is_traced):
        if is_traced:
            self.rules.on_entry(self.sp)
        self._begin("traced" if is_traced else "untraced", self.sp - size)

    def signal(self, size, wants_alternate):
        if self.count("handler") < MOST_HANDLERS:
            self.rules.on_signal(self.sp)
            moves = wants_alternate and not self._is_on_alternate
            self._begin("handler", (self._alternate_top if moves else self.sp) - size)
            self._is_on_alternate |= moves

    def leave(self, size, flag):
        if self.running:
            what, self.sp, self._is_on_alternate = self.running.pop()
            if what == "handler":
                self.rules.on_sigreturn()
            self.rules.on_return(self.sp)

    def jump(self, choice, flag):
        if self.running:
            start, kept = self.sp, choice // 16 % len(self.running)
            _, self.sp, self._is_on_alternate = self.running[kept]
            del self.running[kept:]
            self.rules.on_jump(start, self.sp)


ACTIONS = [Thread.call] * 3 + [Thread.signal] * 2 + [Thread.leave, Thread.jump]
STEPS = st.tuples(st.sampled_from(ACTIONS), st.integers(1, 64).map(lambda words: 16 * words), st.booleans())


@pytest.mark.parametrize("distance", [1 << 20, -1 << 20, 2 * ANOTHER_STACK, -2 * ANOTHER_STACK])
@given(st.lists(STEPS, min_size=30, max_size=80))
def test_exactly_the_frames_that_were_left_end(rules, distance, steps):
    rules.start()
    thread = Thread(rules, alternate_top=TOP + distance)
    for action, size, flag in steps:
        action(thread, size, flag)
        assert rules.depth() == thread.count("traced")
        rules.on_syscall(thread.sp)
        assert (rules.depth(), rules.has_switched()) == (thread.count("traced"), False)


@given(st.lists(st.tuples(st.sampled_from(["on_entry", "on_syscall"]), st.integers(0, 12)), max_size=40))
def test_frames_that_go_unseen_end_at_the_next_event_above_them(rules, events):
    rules.start()
    positions = []
    for event, depth in events:
        sp = TOP - 16 * depth - 8 * (event == "on_syscall")
        if sp not in positions:  # That would be a tail call.
            getattr(rules, event)(sp)
            positions = [each for each in positions if each > sp] + [sp] * (event == "on_entry")
        assert rules.depth() == len(positions)


def test_a_switch_leaves_for_good_the_frames_that_were_not_saved():
    stack = nested(0, 100)
    assert stack.left_by_switch() == 2
    stack.save(TOP - 150)
    stack.frames.append(frame(200))
    assert stack.left_by_switch() == 1


def test_a_switch_to_an_earlier_state_of_the_same_fiber_cannot_be_followed():
    stack, sp = nested(0), TOP - 5000
    stack.save(TOP - 1000)
    assert [stack.is_lost_by_switch(sp, target) for target in (TOP - 500, TOP - 1000, TOP >> 1)] == [True, False, False]
    stack.save(sp)
    assert not stack.is_lost_by_switch(sp, TOP - 500), "the other fiber's stack may be a local variable"


@given(st.lists(st.integers(1 << 20, TOP), max_size=100))
def test_few_places_are_looked_into_and_none_twice(places):
    span = StackSpan()
    new = [place for place in places * 2 if span.widen(place)]
    assert new[:1] == places[:1] and len(set(new)) == len(new) <= MOST_STACK_CHECKS
