"""What a Python program might notice of the hook, and does not. `trace` holds each to its untraced output."""

import os
import signal

import pytest
from pythons import MARKS, PYTHONS, app, caveats, counts, each_python, oldest_and_newest
from support import PATIENCE, ask, assert_refused, code_of, code_spans, status_field

pytestmark = pytest.mark.explains

DEEP = """
import threading
def down(n): return down(n - 1) + 1 if n else 0
class Memo:
    def __getitem__(self, n): return self[n - 1] + 1 if n else 0
def deep():
    print(down(100_000))
    for n in [10] * 100 + [50_000 if sys.version_info < (3, 12) else 10]: Memo()[n]
def in_thread(size, function):
    threading.stack_size(size)
    thread = threading.Thread(target=function)
    thread.start(); thread.join()
def work(): os.getppid()
sys.setrecursionlimit(200_000)
"""
SERVER = """
import ctypes, threading
class Store:
    def __init__(self): os.getppid()
    def __getitem__(self, key): os.getppid()
    @property
    def size(self): os.getppid()
def handle():
    store = Store(); store[0]; store.size
def down(n): return down(n - 1) + 1 if n else 0
def is_hooked():
    api = ctypes.pythonapi
    get, interpreter = api._PyInterpreterState_GetEvalFrameFunc, api.PyInterpreterState_Get
    get.restype = interpreter.restype = ctypes.c_void_p
    return get(ctypes.c_void_p(interpreter())) != ctypes.cast(api._PyEval_EvalFrameDefault, ctypes.c_void_p).value
def serve():
    for _ in range(3000): handle()
    print("ready", flush=True)
    for line in sys.stdin: print(eval(line), flush=True)
sys.setrecursionlimit(200_000)
threading.Thread(target=serve).start()
"""
HANDLE = "len([handle() for _ in range(200)])"
SERVED = {f"py:app.Store.{name}": (200, 200) for name in ("__init__", "__getitem__", "size")}


@each_python
def test_deep_recursion_works_and_is_warned_of(lab, python):
    command = app(lab, DEEP + "deep(); in_thread(256 << 10, deep); work()", python)
    report = lab.trace(*MARKS, "py:app.work", command=command)
    assert (counts(report), caveats(report)) == ({"py:app.work": (1, 1)}, {"lost"})


@each_python
def test_the_usual_depths_are_exact_and_have_the_same_limits(lab, python):
    source = """
import json
def deepest(attempt):
    low, high = 1, 12_000
    while low < high:
        try: attempt(middle := (low + high + 1) // 2); low = middle
        except RecursionError: high = middle - 1
    return low
def within(n, function): return within(n - 1, function) if n else function()
sys.setrecursionlimit(1000)
print(deepest(down), within(300, lambda: deepest(lambda n: json.loads("[" * n + "]" * n))))
in_thread(0, lambda: within(900, work))
"""
    report = lab.trace(*MARKS, "py:app.work", "py:app.down", command=app(lab, DEEP + source, python))
    assert (counts(report)["py:app.work"], caveats(report)) == ((1, 1), set())


@oldest_and_newest
def test_no_trace_is_in_the_programs_surroundings(lab, python):
    source = """
    import traceback
    events = []
    sys.addaudithook(lambda event, arguments: events.append(event))
    def work(): raise KeyError
    try: work()
    except KeyError: print(events, traceback.format_exc())
    print(sys.path, sorted(sys.modules), sys.getprofile(), sys.gettrace(), os.environ.get("PYTHONPATH"))
    """
    assert lab.function("py:app.work", command=app(lab, source, python, "-I", "-S"))["calls"] == 1


@oldest_and_newest
def test_what_is_due_as_a_call_begins_is_no_part_of_it(lab, python):
    source = """
    class Handle:
        def __init__(self): self.owner = self
        def __del__(self): os.getppid()
    for _ in range(3000): Handle()
    import gc; gc.collect()
    """
    report = lab.trace(*MARKS, "py:app.Handle.*", command=app(lab, source, python))
    assert counts(report) == {"py:app.Handle.__init__": (3000, 0), "py:app.Handle.__del__": (3000, 3000)}


@each_python
def test_a_warm_server_is_attached_to_twice_and_left_as_it_was(lab, python):
    server = lab.serve(*app(lab, SERVER, python))
    before = code_of(server.pid, spans := code_spans(server.pid))
    for _ in range(2):
        tracer = lab.attach(server.pid, *MARKS, "py:app.Store.*")
        assert (ask(server, HANDLE), ask(server, "is_hooked()")) == ("200", "True")
        report = lab.finish(tracer)
        assert (counts(report), caveats(report), ask(server, "is_hooked()")) == (SERVED, set(), "False")
    assert code_of(server.pid, spans) == before


@each_python
def test_a_server_outlives_a_killed_tracer(lab, python):
    server = lab.serve(*app(lab, SERVER, python))
    tracer = lab.attach(server.pid, *MARKS, "py:app.Store.*")
    assert ask(server, HANDLE) == "200"
    os.kill(int(status_field(int(status_field(server.pid, "TracerPid")), "Tgid")), signal.SIGKILL)
    tracer.wait(PATIENCE)
    assert [ask(server, each) for each in ("is_hooked()", "down(100_000)", HANDLE)] == ["False", "100000", "200"]
    tracer = lab.attach(server.pid, *MARKS, "py:app.Store.*")
    assert ask(server, HANDLE) == "200"
    assert counts(lab.finish(tracer)) == SERVED


def test_a_native_attach_is_as_cheap_after_a_python_one(lab):
    server = lab.serve(*app(lab, SERVER))
    lab.finish(lab.attach(server.pid, "py:app.handle"))
    tracer = lab.attach(server.pid, "libc:getppid")
    assert (ask(server, HANDLE), ask(server, "is_hooked()")) == ("200", "False")
    report = lab.finish(tracer)
    assert (counts(report), report["warnings"]) == ({"libc:getppid": (600, 600)}, [])


@pytest.mark.parametrize(("name", "phrase"), [("app.Store", "py:app.Store.*"), ("os.getppid", "not written in Python")])
def test_an_attach_refuses_at_once_what_is_no_python_function(lab, name, phrase):
    assert_refused(lab.c2sys("-p", lab.serve(*app(lab, SERVER)).pid, f"py:{name}"), phrase)


@pytest.mark.parametrize("python", PYTHONS[1:])
def test_perf_trampolines_keep_working(lab, python):
    source = """
    def work(): os.getppid()
    work()
    path = f"/tmp/perf-{os.getpid()}.map"
    print("py::work" in open(path).read()); os.unlink(path)
    """
    report = lab.trace(*MARKS, "py:app.work", command=app(lab, source, python, "-X", "perf"))
    assert (counts(report), caveats(report)) == ({"py:app.work": (1, 1)}, set())


@oldest_and_newest
def test_another_frame_evaluator_is_warned_of(lab, python):
    source = """
    import ctypes
    def work(): os.getppid()
    api = ctypes.pythonapi
    api.PyInterpreterState_Get.restype = ctypes.c_void_p
    work()
    interpreter = ctypes.c_void_p(api.PyInterpreterState_Get())
    api._PyInterpreterState_SetEvalFrameFunc(interpreter, api._PyEval_EvalFrameDefault)
    work()
    """
    assert caveats(lab.trace(*MARKS, "py:app.work", command=app(lab, source, python))) == {"lost"}


@pytest.mark.parametrize("python", [PYTHONS[0], PYTHONS[2]])
def test_a_subinterpreter_is_traced_too(lab, python):
    source = """
    interpreters = __import__("_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters")
    interpreters.run_string(interpreters.create(), "import os\\nfor _ in range(5): os.getenv('A')")
    """
    assert lab.function("py:os.getenv", command=app(lab, source, python))["calls"] == 5


@pytest.mark.parametrize("python", PYTHONS[1:])
@pytest.mark.parametrize(("event", "expected"), [("PY_START", set()), ("C_RETURN", {"lost"})])
def test_a_monitoring_tool_gets_its_usual_events(lab, python, event, expected):
    source = f"""
    import cProfile
    def work(): os.getppid()
    cProfile.Profile().runcall(work)
    monitoring, events, seen = sys.monitoring, sys.monitoring.events, []
    monitoring.use_tool_id(3, "test")
    monitoring.register_callback(3, events.{event}, lambda code, *rest: seen.append(code.co_name))
    monitoring.set_events(3, events.CALL | events.PY_START)
    work()
    monitoring.set_events(3, 0)
    print(seen)
    """
    report = lab.trace(*MARKS, "py:app.work", command=app(lab, source, python))
    assert (counts(report), caveats(report)) == ({"py:app.work": (1, 1) if expected else (2, 2)}, expected)


@pytest.mark.parametrize("python", PYTHONS[1:])
def test_the_program_may_turn_perf_trampolines_on(lab, python):
    source = """
    def work(): pass
    work(); sys.activate_stack_trampoline("perf"); work()
    print(sys.is_stack_trampoline_active()); sys.deactivate_stack_trampoline()
    os.unlink(f"/tmp/perf-{os.getpid()}.map")
    """
    assert caveats(lab.trace("py:app.work", command=app(lab, source, python))) == {"lost"}


def test_an_attach_to_a_python_with_a_jit_is_warned_of(lab):
    server = lab.serve("env", "PYTHON_JIT=1", *app(lab, SERVER, PYTHONS[-1]))
    assert "lost" in caveats(lab.finish(lab.attach(server.pid, "py:app.handle")))
