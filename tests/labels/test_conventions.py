"""Labels of real runs, where the calling convention hides an argument or splits a value."""

import pytest
from support import MACHINE, assert_refused, x86_only

SOURCE = "-w -g -I$SRC $SRC/hidden_arguments.cc -o prog"


def labels(lab, expression, name):
    return {row["label"] for row in lab.function("--label", expression, name)["labels"]}


@pytest.mark.parametrize("compiler", ["$CXX", f"clang++ --target={MACHINE}-linux-gnu"])
@pytest.mark.parametrize(
    ("expression", "name"),
    [
        ("id", "Stream::Stream"),
        ("arg1", "Stream::Stream"),
        ("arg1", "packed"),
        ("arg2", "variadic"),
        ("id", "method"),
        ("id", "large_result"),
    ],
)
def test_hidden_arguments_are_skipped(lab, compiler, expression, name):
    lab.build(f"{compiler} {SOURCE}", "clang++")
    assert labels(lab, expression, name) == {"42"}


@pytest.mark.parametrize("expression", ["id", "arg0"])
def test_a_parameter_that_dwarf_leaves_out_is_noticed(lab, expression):
    lab.build(f"clang++ --target={MACHINE}-linux-gnu {SOURCE}", "clang++")
    assert_refused(lab.c2sys("--label", expression, "unused_object", "--", "./prog"), "cannot label")


@x86_only
@pytest.mark.parametrize("compiler", ["$CXX", "clang++"])
def test_another_convention_is_refused(lab, compiler):
    lab.build(f"{compiler} {SOURCE}", "clang++")
    assert_refused(lab.c2sys("--label", "id", "foreign", "--", "./prog"), "not in a general register")


@pytest.mark.parametrize(("expression", "name"), [("retval.Size", "fetch"), ("id", "fetch"), ("id", "crowded")])
def test_go_spreads_values_over_registers_and_stack(each_lab, expression, name):
    each_lab.build("go build -o prog $SRC/go_results.go", "go")
    assert labels(each_lab, expression, f"main.{name}") == {"42"}
