"""Finding the function."""

import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_refused, per_call, warnings

from c2sys.errors import UsageError
from c2sys.symbols.spec import Pattern, Spec
from c2sys.symbols.tables import Kind, Symbol

SPLIT = "$CC -O2 -g -Wl,--build-id=0x0123456789abcdef $SRC/plain.c -o prog && $OBJCOPY --only-keep-debug prog full"


def counts(report):
    return {function["name"]: per_call(function) for function in report["functions"]}


def test_cxx_names(lab):
    lab.compile("names.cc")
    expected = {
        "shop::put": {1: 1, 2: 1},
        "shop::put(int)": {1: 1},
        "shop::put(char const*)": {2: 1},
        "_ZN4shop3putEi": {1: 1},
        "shop::wrap": {3: 1, 4: 1},
        "shop::wrap<long>": {4: 1},
        "shop::Cart::Cart": {5: 1},
        "shop::Cart::name": {6: 1},
        "prog:shop::Cart::name[abi:cxx11]() const": {6: 1},
        "shop::Cart::operator*": {7: 1},
        "shop::Cart::operator<": {8: 1},
        "shop::Cart::operator()": {9: 1},
        "shop::hidden": {10: 1},
    }
    assert counts(lab.trace(*expected)) == expected


def test_a_glob_names_entries_the_same_in_every_build(lab):
    lab.compile("names.cc")
    assert list(counts(lab.trace("shop::???", "shop::w*", "*::name"))) == [
        "shop::put",
        "shop::wrap",
        "shop::Cart::name",
    ]


@pytest.mark.parametrize("flags", ["", "-C symbol-mangling-version=v0"])
def test_rust_names(lab, flags):
    lab.build(f"rustc -A warnings -O {flags} $SRC/names.rs -o prog", "rustc")
    expected = {
        "names::shop::wrap": {1: 1, 2: 1},
        "names::shop::Cart::add": {3: 1},
        "names::shop::Cart::pay": {5: 1},
        "<names::shop::Cart as names::shop::Pay>::pay": {5: 1},
    }
    assert counts(lab.trace(*expected)) == expected
    assert len(counts(lab.trace("names::shop::Cart::*"))) == 2


def test_each_part_of_a_path_may_drop_its_generic_arguments():
    symbol = Symbol("_ZN4mail3BoxIiE3putIdEEvT_", 0, 0, Kind.FUNCTION)
    names = ("mail::Box<int>::put", "mail::Box::put<double>", "mail::Box<int>::put<double>", "mail::Box<long>::put")
    assert [Pattern(name).matches(symbol) for name in names] == [True, True, True, False]


@pytest.mark.parametrize(
    ("name", "advice"), [("mian", "did you mean main"), ("libc:target", "try prog:target"), ("11d0", "try 0x11d0")]
)
def test_a_slip_gets_its_own_advice(lab, name, advice):
    lab.compile("plain.c")
    assert_refused(lab.c2sys("-l", name, "--", "./prog"), advice)


def test_versions_aliases_and_symbols_without_a_size(each_lab):
    each_lab.build(
        "echo 'V1 { global: *; }; V2 { } V1;' > map && "
        "$CC -O2 -DLIBRARY -shared -fPIC -s -Wl,--version-script=map $SRC/versions.c -o libv.so && "
        "$CC $SRC/versions.c ./libv.so -o prog"
    )
    expected = {"target": {1: 1, 2: 2}, "libv:nickname": {2: 2}, "./libv.so:sizeless": {3: 1}}
    assert counts(each_lab.trace(*expected)) == expected


@pytest.mark.parametrize(
    "recipe",
    [
        "$OBJCOPY --strip-all --add-gnu-debuglink=full prog",
        "$OBJCOPY --strip-all --add-gnu-debuglink=full prog && mkdir .debug && mv full .debug",
        "$OBJCOPY --strip-all prog && mkdir -p cache/0123456789abcdef && mv full cache/0123456789abcdef/debuginfo",
        "$OBJCOPY -g full mini && xz mini && $OBJCOPY --strip-all --add-section .gnu_debugdata=mini.xz prog",
    ],
    ids=["debuglink", "debug-folder", "debuginfod-cache", "minidebuginfo"],
)
def test_symbols_kept_elsewhere(lab, monkeypatch, recipe):
    lab.build(f"{SPLIT} && {recipe}", "xz")
    monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", str(lab.folder / "cache"))
    assert per_call(lab.function("target")) == {3: 20}


def test_the_debug_file_of_another_build_is_not_believed(lab):
    lab.build(f"{SPLIT} && $CC -O0 -s $SRC/plain.c -o prog && $OBJCOPY --add-gnu-debuglink=full prog")
    assert_refused(lab.c2sys("target", "--", "./prog"), "is stripped", "0xADDRESS")


@pytest.mark.parametrize("method", ["none", "zlib", "zlib-gnu", "zstd"])
def test_inlining_is_warned_of(lab, method):
    lab.build(f"$CC -O2 -g $SRC/inlined.c -o prog && $OBJCOPY --compress-debug-sections={method} prog")
    report = lab.trace("target")
    assert counts(report) == {"target": {1: 1}}
    assert "inlined at 2 sites" in report["warnings"][0]["message"]


def test_a_clone_is_not_taken_for_inlining(lab):
    lab.compile("clones.c", "-O2 -g")
    assert warnings(lab.trace("target")) == set()


def test_an_address_in_a_stripped_binary(each_lab):
    each_lab.build("$CC -O2 $SRC/plain.c -o whole && $OBJCOPY --strip-all whole prog")
    address = int(re.search(r"0x\w+", each_lab.c2sys("-l", "target", "--", "./whole").stdout)[0], 16)
    assert per_call(each_lab.function(hex(address))) == {3: 20}
    assert_refused(each_lab.c2sys(hex(address + 4), "--", "./prog"), "inside a function", hex(address))


def test_list_runs_nothing(lab):
    lab.compile("plain.c")
    result = lab.c2sys("--list", "tar*", "libc:getppi?", "--", "./prog")
    rows = [line.split()[1:] for line in result.stdout.splitlines()[1:]]
    assert result.returncode == 0 and "done" not in result.stdout
    assert ["prog", "target"] in rows and ["libc.so.6", "getppid"] in rows


def test_list_for_a_process(lab):
    result = lab.c2sys("--list", "-p", os.getpid(), "libc:getppid")
    assert result.stdout.split()[-2:] == ["libc.so.6", "getppid"]


@pytest.mark.parametrize(
    ("source", "function", "advice"),
    [
        ("mail_queue.c", "maintian", "did you mean maintain?"),
        ("names.cc", "Cart::name", "did you mean shop::Cart::name?"),
        ("first_instruction.c", "global", "it is data in prog"),
        ("plain.c", "libnone:target", "no module libnone was loaded"),
        ("plain.c", "zq*zq", "--list"),
    ],
)
def test_a_function_that_is_not_there(lab, source, function, advice):
    lab.compile(source)
    assert_refused(lab.c2sys("--json", "report.json", function, "--", "./prog"), function, advice)
    assert not (lab.folder / "report.json").exists()


def test_what_was_found_is_reported_beside_what_was_not(lab):
    lab.compile("plain.c")
    assert lab.c2sys("--json", "report.json", "target", "absent", "--", "./prog").returncode == 125
    assert counts(lab.report()) == {"target": {3: 20}, "absent": {}}


@pytest.mark.parametrize(("size", "status"), [(30, 126), (3000, 126), (-100, 125)])
def test_a_truncated_program(lab, size, status):
    lab.compile("plain.c")
    path = lab.folder / "prog"
    path.write_bytes(path.read_bytes()[:size])
    assert_refused(lab.c2sys("target", "--", "./prog"), "truncated", status=status)
    assert_refused(lab.c2sys("-l", "target", "--", "./prog"), "truncated", status=status)


@pytest.mark.parametrize(
    ("text", "module", "name", "is_glob"),
    [
        ("a::b", None, "a::b", False),
        ("libx:a::b", "libx", "a::b", False),
        ("f[abi:cxx11]", None, "f[abi:cxx11]", False),
        ("main.(*T).Get", None, "main.(*T).Get", False),
        ("main.(*T).*", None, "main.(*T).*", True),
        ("A::operator*", None, "A::operator*", False),
        ("/usr/lib/x.so:f?", "/usr/lib/x.so", "f?", True),
    ],
)
def test_reading_func(text, module, name, is_glob):
    spec = Spec(text)
    assert (spec.module, spec.pattern.text, spec.pattern.is_glob) == (module, name, is_glob)


@given(st.text("ab:<>()[]*?._ 0x", max_size=20), st.text("ab.", min_size=1, max_size=8))
def test_any_func_is_read_or_refused(text, name):
    try:
        pattern = Spec(text).pattern
    except UsageError as error:
        assert "names no function" in str(error) and text.strip()[-1:] in ("", ":")
        return
    assert not pattern.matches(Symbol(name, 1, 1, Kind.FUNCTION)) or all(
        fragment in name.encode() for fragment in pattern.fragments
    )


@given(st.text("ab*?", min_size=1, max_size=8), st.text("ab", min_size=1, max_size=8))
def test_globs_mean_what_they_do_in_a_shell(glob, name):
    expected = re.fullmatch(glob.replace("?", ".").replace("*", ".*"), name)
    assert Pattern(glob).matches(Symbol(name, 1, 1, Kind.FUNCTION)) == bool(expected)


@pytest.mark.parametrize("mangling", ["", "-C symbol-mangling-version=v0"])
def test_an_async_function_is_counted_per_poll(lab, mangling):
    lab.build(f"rustc --edition 2021 -g {mangling} $SRC/futures.rs -o prog && $OBJCOPY -g prog bare", "rustc")
    assert per_call(lab.function("futures::fetch")) == {1: 5, 0: 1}
    (warning,) = lab.trace("futures::fetch", command=["./bare"])["warnings"]
    body = re.search(r"trace (\S+),", warning["message"])[1]
    assert per_call(lab.function(body, command=["./bare"])) == {1: 5, 0: 1}
