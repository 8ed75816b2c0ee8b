"""Labels of real runs, where the calling convention hides an argument or splits a value."""

import pytest
from support import MACHINE, assert_refused, x86_only

SOURCE = "-w -g -I$SRC $SRC/hidden_arguments.cc -o prog"


def labels(lab, expression, name):
    return {row["label"] for row in lab.function("--label", expression, name)["labels"]}


@pytest.mark.parametrize("compiler", ["$CXX", f"clang++ --target={MACHINE}-linux-gnu"])
@pytest.mark.parametrize(
    ("expression", "names"), [("id", "Stream::Stream method large_result"), ("arg1", "Stream::Stream packed")]
)
def test_hidden_arguments_are_skipped(lab, compiler, expression, names):
    lab.build(f"{compiler} {SOURCE}", "clang++")
    functions = lab.trace("--label", expression, *names.split())["functions"]
    assert [{row["label"] for row in each["labels"]} for each in functions] == [{"42"}] * len(names.split())


def test_a_variadic_argument_follows_those_that_are_declared(lab):
    lab.build(f"$CXX {SOURCE}", "clang++")
    assert labels(lab, "arg2", "variadic") == {"42"}


@pytest.mark.parametrize("expression", ["id", "arg0"])
def test_a_parameter_that_dwarf_leaves_out_is_noticed(lab, expression):
    lab.build(f"clang++ --target={MACHINE}-linux-gnu {SOURCE}", "clang++")
    assert_refused(lab.c2sys("--label", expression, "unused_object", "--", "./prog"), "cannot label")


@x86_only
@pytest.mark.parametrize("compiler", ["$CXX", "clang++"])
def test_another_convention_is_refused(lab, compiler):
    lab.build(f"{compiler} {SOURCE}", "clang++")
    assert_refused(lab.c2sys("--label", "id", "foreign", "--", "./prog"), "not in a general register")


@pytest.mark.parametrize(
    ("expression", "name", "label"), [("id,retval.Flags,retval.Size", "fetch", "42,7,42"), ("id", "crowded", "42")]
)
def test_go_spreads_values_over_registers_and_stack(each_lab, expression, name, label):
    each_lab.build("go build -o prog $SRC/go_results.go", "go")
    assert labels(each_lab, expression, f"main.{name}") == {label}
