"""py: functions and pytest's budgets, in the less obvious ways that programs and suites use them."""

import textwrap

import pytest
from pythons import DEBIANS, app, oldest_and_newest
from support import PATIENCE, ask, assert_refused, need, per_call, warnings

MAIN = "import os\ndef main(): os.getppid()\nmain()\n"


def write_app(lab, source):
    (lab.folder / "app.py").write_text(textwrap.dedent(source))


@oldest_and_newest
def test_finalizers_run_while_python_empties_its_modules(lab, python):
    need(python)
    write_app(
        lab,
        """
        import os, sys
        class Log:
            def __del__(self, write=os.write, file=os.open("log", os.O_CREAT | os.O_WRONLY)):
                write(file, b"closed ")
        def main(): pass
        own, os.log, sys.log, sys.kept = Log(), Log(), Log(), list(sys.modules.values())
        main()
        """,
    )
    lab.trace("py:app.main", command=(python, "app.py"))
    assert (lab.folder / "log").read_text() == "closed " * 3


@oldest_and_newest
def test_the_hook_calls_none_of_the_programs_mocks(lab, python):
    need(python)
    write_app(
        lab,
        """
        import builtins, os
        def main(): os.getppid()
        kept = builtins.hash, os.path.basename
        builtins.hash = os.path.basename = None
        main()
        builtins.hash, os.path.basename = kept
        """,
    )
    assert per_call(lab.trace("py:app.main", command=(python, "app.py"))["functions"][0]) == {1: 1}


def test_a_script_whose_runner_has_a_function_of_the_same_name(lab):
    write_app(lab, MAIN)
    report = lab.trace("py:app.main", command=(DEBIANS, "-m", "cProfile", "-o", "profile", "app.py"))
    assert per_call(report["functions"][0]) == {1: 1}


def test_a_path_that_env_sets(lab):
    (lab.folder / "src").mkdir()
    (lab.folder / "src/app.py").write_text(MAIN)
    report = lab.trace("py:app.main", command=("env", "A=b", "PYTHONPATH=src", DEBIANS, "-m", "app"))
    assert per_call(report["functions"][0]) == {1: 1}


@pytest.mark.parametrize(
    ("name", "advice"),
    [("os.getppid", "not written in Python"), ("app.Child", "py:app.Child.*"), ("app.Child.make", ".Base.make")],
)
def test_what_ran_under_another_name_is_not_shown_as_uncalled(lab, name, advice):
    write_app(
        lab,
        """
        import os
        class Base:
            @classmethod
            def make(cls): os.getppid()
        class Child(Base): pass
        Child().make()
        """,
    )
    assert_refused(lab.c2sys(f"py:{name}", "--", DEBIANS, "app.py"), advice)


def test_a_first_block_among_mocks(pytester):
    pytester.makepyfile(
        """
        import os, c2sys, pytest
        from unittest import mock

        def test_it(monkeypatch):
            with mock.patch("subprocess.run") as run, pytest.raises(c2sys.BudgetError), c2sys.block(max="getppid=0"):
                monkeypatch.setattr(os, "getpid", lambda: 1 << 30)
                os.getppid()
            assert not run.called
        """
    )
    pytester.runpytest_subprocess(timeout=PATIENCE).assert_outcomes(passed=1)


@oldest_and_newest
def test_a_ctypes_callback_costs_no_stops_but_code_that_ctypes_maps_does(lab, python):
    source = """
    import ctypes
    work = ctypes.CFUNCTYPE(None)(callback := lambda: os.getppid())
    def handle(): work()
    print("ready", flush=True)
    for line in sys.stdin: print(bool(eval(line)), flush=True)
    """
    server = lab.serve(*app(lab, source, python))
    own = "ctypes.CDLL(None).mmap(None, 4096, 7, 0x22, -1, 0)"
    for line, expected in (("1", set()), (own, {"fallback"})):
        tracer = lab.attach(server.pid, "py:app.handle")
        assert (ask(server, line), ask(server, "handle()")) == ("True", "False")
        assert warnings(lab.finish(tracer)) == expected
