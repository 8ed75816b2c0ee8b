"""py: functions, in unchanged programs, under each CPython."""

import shutil

import pytest
from pythons import DEBIANS, MARKS, caveats, each_python, oldest_and_newest
from support import PROGRAMS, ROOT, assert_refused, need, outcomes, per_call, totals

pytestmark = pytest.mark.explains


@pytest.fixture
def store(lab):
    shutil.copy(PROGRAMS / "store.py", lab.folder)
    return lab


def run(python, action):
    need(python)
    return (python, "-W", "ignore", "store.py", action)


@each_python
def test_a_method_in_threads_and_a_child(store, python):
    report = store.trace(*MARKS, "py:store.Store.save", command=run(python, "in_threads_and_a_child"))
    (function,) = report["functions"]
    assert (per_call(function), totals(function)) == ({2: 20}, {"getppid": 40})
    assert (outcomes(function), caveats(report)) == ({"returned": 12, "unwound": 8}, set())
    assert function["locations"][0]["module"].endswith("store.py")


@oldest_and_newest
def test_a_glob_and_a_recursion_have_nothing_of_the_hooks(store, python):
    report = store.trace("py:store.*", command=run(python, "recursively"))
    assert {function["name"]: (function["calls"], totals(function)) for function in report["functions"]} == {
        "py:store.recursively": (1, {"getppid": 10, "getuid": 1}),
        "py:store.descend": (2, {"getppid": 10}),
        "py:store.mark": (10, {"getppid": 10}),
    }


@oldest_and_newest
def test_a_generator_counts_per_resumption_and_a_coroutine_once(store, python):
    report = store.trace(*MARKS, "py:store.numbers", "py:store.fetch", command=run(python, "resume_all"))
    assert [per_call(function) for function in report["functions"]] == [{1: 4, 2: 2}, {3: 1}]
    assert caveats(report) == {"async"}


@oldest_and_newest
def test_the_programs_own_profiler_and_tracer_keep_working(store, python):
    report = store.trace(*MARKS, "py:store.Store.save", command=run(python, "under_a_profiler_and_then_a_tracer"))
    assert (per_call(report["functions"][0]), caveats(report)) == ({2: 10}, set())


@oldest_and_newest
def test_the_programs_own_sitecustomize_and_path_are_kept(store, python):
    (store.folder / "own").mkdir()
    (store.folder / "own/sitecustomize.py").write_text("OWNER = 'the program'")
    command = run(python, "show_surroundings")
    prefix = ("env", f"PYTHONPATH=own:{ROOT}")
    function = store.function("py:store.show_surroundings", command=command, prefix=prefix)
    assert function["calls"] == 1
    assert "the program" in store.run([*prefix, *command]).stdout


def test_a_function_that_exists_but_never_ran_is_no_error(store):
    report = store.trace("py:store.Store.unused", command=run(DEBIANS, "save_five"))
    assert (report["functions"][0]["calls"], caveats(report)) == (0, {"no-calls"})


def test_native_and_python_functions_flow_together(store):
    store.trace("-F", "-n", "3", "-e", "fsync", "py:store.mark", "getppid", command=run(DEBIANS, "save_five"))
    assert "  -> py:store.mark\n" in store.text and "    -> getppid\n" in store.text


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (("py:store.nothing", "--", DEBIANS, "store.py", "save_five"), "py:MODULE.QUALNAME"),
        (("py:store.mark", "--", "true"), "no traced process ran Python"),
        (("--engine", "bpf", "py:store.mark", "--", DEBIANS), "with --engine bpf; drop --engine"),
        (("store.mark", "--", DEBIANS, "-c", "pass"), "write py:store.mark"),
        (("checkConfig", "--", "node", "-e", "0"), "--perf-basic-prof"),
    ],
)
def test_what_cannot_work_says_what_does(store, arguments, phrase):
    need(*{"node"} & set(arguments))
    assert_refused(store.c2sys(*arguments), phrase)


@oldest_and_newest
def test_a_tree_starts_at_the_function(store, python):
    function = store.function(*MARKS, "--tree", "py:store.Store.save", command=run(python, "save_five"))
    (row,) = function["stacks"]
    assert (row["frames"], row["count"]) == (["py:store.Store.save", "py:store.mark", "getppid"], 10)
    assert row["sources"][:2] == [["store.py:17"], ["store.py:12"]]


@oldest_and_newest
def test_the_hook_outlasts_a_recursion_error(store, python):
    command = run(python, "past_the_recursion_limit")
    descend, save = store.trace(*MARKS, "py:store.descend", "py:store.Store.save", command=command)["functions"]
    assert (outcomes(descend), totals(descend).keys(), per_call(save)) == ({"unwound": 1}, {"getppid"}, {2: 5})
