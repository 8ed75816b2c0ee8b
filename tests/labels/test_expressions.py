"""Labels that name a global, add an offset, or join several values."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import MACHINE, assert_refused

from c2sys.engines.core import layout
from c2sys.errors import UsageError
from c2sys.labels.recipe import LABEL_SIZE, SIZE_TO_MASK, Form, Recipe, share_room
from c2sys.labels.syntax import MOST_VALUES, parse_label

CLANG = f"clang --target={MACHINE}-linux-gnu -w"
SHAPES = ["{}", " {} ", "*{}", "{}->a.b", "(*{}).a", "{}+8", "*({}-0x10)", "str({})", "str(*({}+8))"]
ROOTS = ["arg0", "retval", "name", "web::query"]


def build(lab, flags="-g", compiler="$CC"):
    one = f"{compiler} -O2 {flags} -I$SRC $SRC/label_globals.c"
    lab.build(
        f"{one} -DLIBRARY -shared -fPIC -o libglobals.so && {one} -DOTHER -c -o other.o"
        f" && {one} other.o -L. -lglobals -Wl,-rpath,'$ORIGIN' -o prog",
        *["clang"] * (compiler == CLANG),
    )


def labels(lab, expression, name="target", **options):
    return {row["label"]: row["calls"] for row in lab.function("--label", expression, name, **options)["labels"]}


@pytest.mark.parametrize(
    ("flags", "expression", "label"),
    [
        ("-g", "query,buffer,negative,current->user", "select,text,-7,ann"),
        ("-g", "*(given+48),*(arg0+0x38),*(session+64),query+2", "-5,42,ann,lect"),
        ("-g", "query,retval,nothing,*(nothing+8)", "select,-2,<null>,<unreadable>"),
        ("", "str(query),str(buffer),shadowed,*(current+56)", "select,text,1,42"),
        ("", "*(arg0+56),str(*(arg0+64)),arg1-3,*(session+56)", "42,ann,-1,42"),
    ],
)
def test_every_engine_gives_the_same_text(each_lab, flags, expression, label):
    build(each_lab, flags)
    assert labels(each_lab, expression) == {label: 1}


def test_the_nearest_of_several_meanings_of_a_name_wins(lab):
    build(lab)
    assert labels(lab, "twin, inner, shadowed, session.id") == {"11,12,2,42": 1}


def test_a_stripped_program_has_the_globals_that_it_exports(lab):
    build(lab, "-s -rdynamic")
    assert labels(lab, "str(query)") == {"select": 1}


def test_a_program_sees_a_librarys_global_through_the_loaders_pointer(each_lab):
    build(each_lab, "-g -fPIC")
    assert labels(each_lab, "moved") == {"7": 1}


@pytest.mark.parametrize(("compiler", "flags"), [(CLANG, "-g -fno-inline"), ("$CC", "-g -gsplit-dwarf")])
def test_a_global_has_its_type_in_other_forms_of_dwarf(lab, compiler, flags):
    build(lab, flags, compiler)
    assert labels(lab, "current->user,negative,twin,inner") == {"ann,-7,11,12": 1}


def test_long_strings_share_the_room(each_lab):
    build(each_lab)
    found = labels(each_lab, "buffer,buffer,negative,buffer", command=["./prog", "long"])
    assert found == {"{0},{0},-7,{0}".format("x" * 35 + "..."): 1}


def test_a_global_is_read_before_the_function_changes_it(each_lab):
    build(each_lab)
    assert labels(each_lab, "calls", "counting") == {"0": 1, "1": 1}


@pytest.mark.parametrize("flags", ["-g", ""])
def test_a_library_sees_its_own_globals_and_the_programs(lab, flags):
    build(lab, flags)
    assert labels(lab, "moved,untouched,str(query)", "in_library") == {"7,2,too late": 1}


def test_each_process_has_the_global_at_its_own_address(each_lab):
    build(each_lab)
    assert labels(each_lab, "query", command=["sh", "-c", "./prog; ./prog; ./prog"]) == {"select": 3}


def test_names_in_cxx_are_looked_up_from_the_function_outwards(lab):
    lab.compile("label_globals.cc", "-O2 -g")
    assert labels(lab, "query,web::query,Pool::size,inner", "db::target") == {"select,5,8,12": 1}
    assert labels(lab, "hidden", "db::target") == {"3": 1}
    assert_refused(lab.c2sys("--label", "port", "db::target", "--", "./prog"), "no parameter port")


def test_rust_strings_and_statics(lab):
    lab.build("rustc -g $SRC/owned_string.rs -o prog", "rustc")
    assert labels(lab, "owned,borrowed,GREETING,id", "owned_string::target") == {"tea,milk,hello,42": 1}


def test_a_clone_is_labelled_by_the_constant_that_it_was_made_for(each_lab):
    each_lab.compile("label_constant.c", "-O2 -g")
    assert labels(each_lab, "fd") == {"-42": 2}


def test_a_go_global_goes_with_or_without_its_package(lab):
    lab.build("go build -o prog $SRC/go_results.go", "go")
    assert labels(lab, "stage,main.sink,id", "main.crowded") == {"second,42,42": 1}


@pytest.mark.parametrize(
    ("flags", "expression", "reason"),
    [
        ("-g", "own", "thread-local"),
        ("-g", "qeury", "try given"),
        ("-g", "session", "try one of its members"),
        ("", "twin", "2 globals are named twin"),
        ("", "buffer", "try str(buffer)"),
        ("", "current->id", "members need DWARF"),
        ("", "arg0,arg0,arg0,arg0,arg0", "limit of 4 values"),
        ("", "arg0,", "cannot read the label"),
        ("", "arg0+arg1", "cannot read the label"),
    ],
)
def test_what_cannot_be_read_is_refused(lab, flags, expression, reason):
    build(lab, flags)
    assert_refused(lab.c2sys("--label", expression, "target", "--", "./prog"), reason)


@given(
    st.lists(st.sampled_from([*"*()+-.,", "->", "::", "str", "arg0", "name", "8", "0x", "9" * 30, " "])).map("".join)
)
def test_any_text_is_a_label_or_gets_one_error(text):
    try:
        values = parse_label(text)
    except UsageError as error:
        assert "label" in str(error)
    else:
        assert len(values) == text.count(",") + 1 and all(value.root in text for value in values)


@given(st.lists(st.tuples(st.sampled_from(SHAPES), st.sampled_from(ROOTS)), min_size=1, max_size=MOST_VALUES))
def test_a_well_formed_label_has_its_values_in_order(values):
    text = ",".join(shape.format(root) for shape, root in values)
    assert [value.root for value in parse_label(text)] == [root for _, root in values]


@given(st.lists(st.sampled_from(Form), min_size=1, max_size=MOST_VALUES), st.booleans())
def test_the_values_fit_the_core_without_overlapping(forms, is_masked):
    assert (SIZE_TO_MASK, MOST_VALUES) == (layout.LABEL_SIZE, layout.MOST_VALUES)
    recipes = share_room([Recipe(0, form=form) for form in forms], is_masked)
    size = SIZE_TO_MASK if is_masked else LABEL_SIZE
    for recipe, end in zip(recipes, [*(each.slot for each in recipes[1:]), size], strict=True):
        assert recipe.slot + (recipe.longest + 1 if recipe.is_string else 8) <= end
