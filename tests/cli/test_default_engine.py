"""What the default comes to for each set of options, and what the report then says was used."""

import shlex

import pytest
from support import LOAD, NO_PRIVILEGES, PATIENCE, ask, eventually, per_call

import c2sys
from c2sys.cli import early
from c2sys.session.options import Options

NEED_STOPS = [
    ("-F", {"flow": True}),
    ("--spawned", {"spawned": True}),
    ("--overhead=5", {"overhead": 5}),
]
NEED_NONE = [
    ("py:a.f", {"functions": ["f", "py:a.f"]}),
    ("--tree", {"tree": True}),
    ("--files", {"files": True}),
    ("-v", {"verbose": True}),
    ("-Z", {"failed_only": True}),
    ("--html a", {"html": "a"}),
    ("--folded a", {"folded": "a"}),
    ("--timeline a", {"timeline": "a"}),
    ("-P a", {"path": ["a"]}),
    ("-q", {"quiet": True}),
    ("--label arg0", {"label": "arg0"}),
    ("--max 3 -n 5", {"max": 3, "count": 5}),
    ("--json a --metrics b -i 1", {"json": "a", "metrics": "b", "interval": 1}),
    ("--no-follow", {"follow": False}),
]


def request(**given):
    return Options(**{"functions": ["f"], "command": ["true"]} | given).request()


@pytest.mark.parametrize("given", [*dict(NEED_STOPS).values(), {"profile": True}], ids=str)
def test_what_needs_stops_is_asked_of_the_ptrace_engine(given):
    assert request(**given) == request(**given, engine="ptrace")


@pytest.mark.parametrize("given", [*dict(NEED_NONE).values(), {"functions": []}], ids=str)
def test_all_else_is_left_to_the_tracer(given):
    assert request(**given).engine == "auto"


@pytest.mark.parametrize(("engine", "has_tree"), [("auto", True), ("inline", True), ("bpf", False)])
def test_a_page_has_its_flame_graph_unless_the_named_engine_cannot_make_one(engine, has_tree):
    assert request(html="a", engine=engine).tree == has_tree


@pytest.mark.parametrize(("words", "given"), [*NEED_STOPS, *NEED_NONE, ("--engine=bpf", {"engine": "bpf"})], ids=str)
def test_the_early_guess_is_right(monkeypatch, words, given):
    monkeypatch.setattr(early, "Tracer", str)
    assert early.start_tracer([*shlex.split(words), "f", "--", "ls", "-F"]) == request(**given).engine


def test_the_report_names_the_engine_that_was_used(each_lab):
    each_lab.compile("plain.c")
    report = each_lab.trace("target")
    used = "inline" if each_lab.engine == "auto" else each_lab.engine
    assert (report["runs"][0]["engine"], report["runs"][0]["engines"]) == (used, {used: 1})
    assert used == "ptrace" or report["functions"][0]["tracing_ns"] is None


def test_the_api_has_the_same_default(lab):
    lab.compile("plain.c")
    assert c2sys.trace("target", command=[lab.folder / "prog"]).runs[0].engines == {"inline": 1}


def test_an_option_that_spoils_the_latency_is_named(lab):
    lab.compile("plain.c")
    (run,) = lab.trace("--spawned", "target")["runs"]
    assert (run["engine"], run["engines"], run["options"]["stops_for"]) == ("ptrace", {"ptrace": 1}, ["--spawned"])
    assert "--engine" not in lab.text


@pytest.mark.parametrize(("options", "engine"), [([], "inline"), (["--overhead", 5], "ptrace")])
def test_a_survey_names_its_engine(lab, options, engine):
    (run,) = lab.trace(*options, command=["true"])["runs"]
    assert (run["engine"], run["engines"]) == (engine, {engine: 1})
    assert ("in syscalls and tracing" in lab.text) == (engine == "ptrace")


def test_an_interim_report_has_the_count(lab):
    lab.compile("on_demand.c")
    server = lab.serve()
    lab.attach(server.pid, "-q", "-i", "50ms", "target")
    assert ask(server, 1)
    path = lab.folder / "report.json"
    eventually(lambda: path.exists() and path.stat().st_size, "no interim report came")
    assert lab.report()["runs"][0]["engines"] == {"inline": 1}


def test_a_program_that_cannot_take_the_agent_is_owned_up_to(lab):
    lab.compile("filtered_parent.c")
    server = lab.serve(*NO_PRIVILEGES, "./prog", "wait")
    tracer = lab.attach(server.pid, prefix=NO_PRIVILEGES)
    server.communicate(b"\n", PATIENCE)
    report = lab.finish(tracer, None)
    (run,), (function,) = report["runs"], report["functions"]
    assert (run["engine"], list(run["engines"]), per_call(function)) == ("ptrace", ["ptrace"], {2: 1, 3: 1})
    assert function["tracing_ns"] > 0


def test_a_run_with_both_engines_counts_each(lab):
    lab.compile(LOAD)
    script = "./prog 13 1 0; exec prlimit --as=12000000 ./prog 7 1 0"
    result = lab.c2sys("-q", "--json", "report.json", "target", "--", "sh", "-c", script)
    (run,), (function,) = lab.report()["runs"], lab.report()["functions"]
    assert (run["engine"], run["engines"]["ptrace"], function["calls"]) == ("inline", 1, 20)
    assert function["tracing_ns"] > 0 and function["corrected_latency_ns"] is None
    assert f"since 1 of {sum(run['engines'].values())} programs had to be stopped" in result.stderr
