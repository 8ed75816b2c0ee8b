"""Functions that share their code."""

import pytest
from support import CROSS, warnings

GOLD = "-fno-ipa-icf -ffunction-sections -fuse-ld=gold -Wl,--icf=all"
LLD = "-fno-ipa-icf -ffunction-sections -fuse-ld=lld -Wl,--icf=all"


def folded(report):
    return {each["function"]: each["message"] for each in report["warnings"] if each["code"] == "folded"}


@pytest.mark.skipif(bool(CROSS), reason="these linkers are installed only for this CPU")
@pytest.mark.parametrize(("flags", "linker"), [(LLD, "ld.lld"), (f"{GOLD} -g", "ld.gold")], ids=["lld", "gold"])
def test_what_a_linker_folded_is_named(lab, flags, linker):
    lab.build(f"$CC -w -O2 {flags} $SRC/twins.c -o prog", linker)
    report = lab.trace("global_two", "local_*", "wrapped")
    said = folded(report)
    assert report["functions"][0]["calls"] == 2 and "global_one" in said.pop("global_two")
    assert said and all("local_one" in message and "local_two" in message for message in said.values())


@pytest.mark.parametrize("flags", ["", "-g"])
def test_what_gcc_folded_is_named(lab, flags):
    lab.compile("twins.c", f"-w -O2 {flags}")
    said = folded(lab.trace("local_one", "plain_one", "plain_two", "global_one", "aliased", "wrapped", "wrapper"))
    assert said.keys() == {"local_one", "plain_one", "plain_two"}
    assert "local_two" in said["local_one"] and "plain_two" in said["plain_one"] and "plain_one" in said["plain_two"]


def test_what_rustc_merged_is_named(lab):
    twin = "#[no_mangle] #[inline(never)] pub fn %s() { std::hint::black_box(std::os::unix::process::parent_id()); }"
    source = f"{twin % 'one'} {twin % 'two'} fn main() {{ one(); two(); }}"
    lab.build(f"echo '{source}' | rustc -O - -o prog", "rustc")
    assert "two" in folded(lab.trace("one"))["one"]


@pytest.mark.skipif(bool(CROSS), reason="this linker is installed only for this CPU")
def test_overloads_are_twins_only_if_the_func_parts_them(lab):
    twin = "__attribute__((noipa)) void put(%s) { getppid(); }"
    source = f"{twin % 'int'} {twin % 'long'} int main() {{ put(1); put(1L); }}"
    lab.build(f"echo '{source}' | $CXX -O2 {LLD} -include unistd.h -x c++ - -o prog", "ld.lld")
    said = folded(lab.trace("put", "put(int)"))
    assert said.keys() == {"put(int)"} and "put(long)" in said["put(int)"]


@pytest.mark.parametrize("flags", ["", "-static"])
def test_the_aliases_in_libc_are_no_twins(lab, flags):
    lab.compile("twins.c", f"-w -O2 {flags}")
    report = lab.trace("write", "__write", "close", "getpid")
    assert all(function["calls"] for function in report["functions"]) and not folded(report)


def test_the_variants_of_a_constructor_are_no_twins(lab):
    lab.compile("names.cc")
    assert warnings(lab.trace("shop::Cart::Cart")) == set()
