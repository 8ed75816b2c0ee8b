"""A function is found as its source spells it."""

import pytest
from support import CROSS, assert_refused, per_call
from test_coroutines import MANGLINGS, build_rust

from c2sys.symbols.names import go_spellings
from c2sys.symbols.spec import Pattern
from c2sys.symbols.tables import Kind, Symbol

GO_MODULE = "cp -r $SRC/go_packages/. . && go build -buildvcs=false"


def calls(report):
    return {function["name"]: function["calls"] for function in report["functions"]}


def test_go_names(lab):
    lab.build(f"{GO_MODULE} -o prog .", "go")
    expected = {
        "store.Save": 1,
        "store.v2.Save": 1,
        "app/store.v2.Save": 1,
        "example.com/app/store.v2.Save": 1,
        "example.com/app/store%2ev2.Save": 1,
        "store.File.Sync": 2,
        "store.(*File).Sync": 2,
        "(*store.File).Sync": 2,
    }
    assert calls(lab.trace(*expected)) == expected


@pytest.mark.slow
@pytest.mark.skipif(bool(CROSS), reason="a plugin needs cgo")
def test_a_go_plugin_has_each_function_once(lab):
    lab.build(f"{GO_MODULE} -buildmode=plugin -o plugin.so . && chmod +x plugin.so", "go")
    for func in ("*.Save", "main.Exported"):
        result = lab.c2sys("-l", func, "--", "./plugin.so")
        assert len(result.stdout.splitlines()[1:]) == 1, result


@pytest.mark.parametrize(
    ("symbol", "name", "is_meant"),
    [
        ("github.com/redis/go-redis/v9.NewClient", "redis.NewClient", True),
        ("gopkg.in/yaml%2ev3.Marshal", "yaml.Marshal", True),
        ("net/http.(*conn).serve.func1", "http.conn.serve.func1", True),
        ("plugin/unnamed-5f.Hello", "main.Hello", True),
        ("example.com/ramdisk.Sync", "disk.Sync", False),
        ("example.com/app.disk.Sync", "disk.Sync", False),
    ],
)
def test_go_spellings(symbol, name, is_meant):
    assert (name in go_spellings(symbol, None)) == is_meant


@pytest.mark.parametrize("mangling", MANGLINGS)
def test_either_rust_mangling_takes_the_names_of_the_other(lab, mangling):
    build_rust(lab, mangling)
    expected = {"app::plain::{{closure}}": {1: 1, 2: 1}, "app::plain::{closure#1}": {2: 1}, "app::Once::method": {1: 1}}
    assert {each["name"]: per_call(each) for each in lab.trace(*expected)["functions"]} == expected


def test_the_number_of_a_closure_is_not_guessed(lab):
    build_rust(lab, "legacy")
    assert_refused(lab.c2sys("-l", "app::plain::{closure#0}", "--", "./bare"), "try app::plain::{{closure}}")


def test_the_inline_namespace_of_a_cxx_library_may_be_left_out():
    now = Symbol("_ZNSt6chrono3_V212steady_clock3nowEv", 0, 0, Kind.FUNCTION)
    assert Pattern("std::chrono::steady_clock::now").matches(now)
