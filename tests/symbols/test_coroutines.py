"""Functions that are resumed: C++20 coroutines, and Rust's futures."""

import pytest
from support import CROSS, per_call, totals

from c2sys.labels.recipe import UNAVAILABLE

MANGLINGS = {"legacy": "", "v0": "-C symbol-mangling-version=v0"}


def async_warnings(report):
    return {each["function"]: each["message"] for each in report["warnings"] if each["code"] == "async"}


def build_cxx(lab, compiler, flags):
    if compiler == "clang++" and CROSS:
        pytest.skip("this compiler builds only for its own CPU")
    lab.build(f"{compiler} -std=c++20 {flags} $SRC/coroutines.cc -o prog", compiler.replace("$CXX", "g++"))


def build_rust(lab, mangling):
    flags = f"-A warnings --edition 2021 -g --crate-name app {MANGLINGS[mangling]}"
    lab.build(f"rustc {flags} $SRC/async_kinds.rs -o prog && $OBJCOPY -g prog bare", "rustc")


@pytest.mark.parametrize(("compiler", "flags"), [("$CXX", "-O0"), ("clang++", "-O0"), ("clang++", "-O2")])
def test_a_coroutine_is_counted_per_resumption(lab, compiler, flags):
    check_resumptions(lab, compiler, flags)


def test_a_coroutine_on_each_engine(each_lab):
    check_resumptions(each_lab, "$CXX", "-O2")


def check_resumptions(lab, compiler, flags):
    build_cxx(lab, compiler, flags)
    report = lab.trace("-e", "getppid", "lazy(int)", "eag*", "finish")
    for function in report["functions"][:2]:
        assert per_call(function) == {1: 5, 2: 5}
    assert async_warnings(report).keys() == {"lazy(int)", "eager"}


def test_the_frame_of_a_coroutine_is_not_taken_for_its_argument(lab):
    build_cxx(lab, "$CXX", "-O0")
    function = lab.function("-e", "getppid", "--label", "arg0", "eager")
    assert totals(function) == {"getppid": 15}
    assert {row["label"] for row in function["labels"]} == {"0", "1", "2", "3", "4", UNAVAILABLE}


@pytest.mark.parametrize("mangling", MANGLINGS)
def test_every_way_to_a_poll_is_warned_of(lab, mangling):
    build_rust(lab, mangling)
    polled = ("app::fetch", "app::fetch::{{closure}}", "app::boxed::{closure#0}")
    report = lab.trace(*polled, "app::boxed", "app::plain::{{closure}}")
    assert [per_call(function) for function in report["functions"][:3]] == [{1: 2}] * 3
    said = async_warnings(report)
    assert said.keys() == {*polled, "app::boxed"} and "only builds a future" in said["app::boxed"]
    assert all("one poll" in said[name] for name in polled)


def test_a_glob_finds_the_body_of_an_async_function(lab):
    build_rust(lab, "v0")
    report = lab.trace("ap?::fetch")
    assert [(each["name"], per_call(each)) for each in report["functions"]] == [("app::fetch", {1: 2})]
    assert async_warnings(report).keys() == {"app::fetch"}


@pytest.mark.parametrize("program", ["./prog", "./bare"])
def test_a_glob_that_has_both_a_future_and_its_builder(lab, program):
    build_rust(lab, "legacy")
    said = async_warnings(lab.trace("app::fetch*", command=[program]))
    assert "only builds a future" in said["app::fetch"] and "one poll" in said["app::fetch::{{closure}}"]
