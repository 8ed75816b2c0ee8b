"""Names work wherever a toolchain has put the DWARF; and where it is lost, the refusal says so."""

import pytest
from support import MACHINE, assert_refused

SOURCE = "-w -g $SRC/dwarf_forms.cc"
GCC, CLANG = f"$CXX {SOURCE}", f"clang++ --target={MACHINE}-linux-gnu {SOURCE}"
SHARED = f"{GCC} -o prog && cp prog twin && mkdir shared && dwz"
LINKED = "$OBJCOPY --only-keep-debug prog .debug/prog && $OBJCOPY -g --add-gnu-debuglink=.debug/prog prog"


def split(compiler, flags=""):
    return f"{compiler} -gsplit-dwarf {flags} -c -o prog.o && $CXX prog.o -o prog"


FORMS = {
    "type units, DWARF 4": f"{GCC} -gdwarf-4 -fdebug-types-section -o prog",
    "type units, DWARF 5": f"{GCC} -gdwarf-5 -fdebug-types-section -o prog",
    "clang's type units": f"{CLANG} -fdebug-types-section -o prog",
    "DWARF 2": f"{GCC} -gdwarf-2 -gstrict-dwarf -o prog",
    "64-bit DWARF": f"{GCC} -gdwarf64 -O2 -o prog",
    "link-time optimisation": f"{GCC} -O2 -flto -o prog",
    "a relative supplement": f"{SHARED} -m shared/common -r prog twin",
    "a supplement relative to the debug file": (
        f"{GCC} -o prog && mkdir .debug shared && {LINKED} && cp .debug/prog .debug/twin"
        " && dwz -m shared/common -r .debug/prog .debug/twin"
    ),
    "a DWARF 5 supplement": f"{SHARED} -5 -m shared/common -r prog twin",
    "split DWARF 5": split(GCC, "-O2"),
    "split DWARF 4": split(GCC, "-O2 -gdwarf-4"),
    "split type units": split(GCC, "-fdebug-types-section"),
    "clang's split DWARF": split(CLANG, "-O2"),
    "a DWARF 5 package": f"{split(CLANG)} && llvm-dwp -e prog -o prog.dwp && rm prog.dwo",
    "a DWARF 4 package": f"{split(CLANG, '-gdwarf-4')} && llvm-dwp -e prog -o prog.dwp && rm prog.dwo",
}


def build(lab, recipe):
    lab.build(recipe, *(tool for tool in ("clang++", "dwz", "llvm-dwp") if tool in recipe))


def labels(lab, expression, name):
    return [row["label"] for row in lab.function("--label", expression, name)["labels"]]


@pytest.mark.parametrize("form", FORMS)
def test_a_member_is_found(lab, form):
    build(lab, FORMS[form])
    assert labels(lab, "request->id", "member") == ["42"]


@pytest.mark.parametrize("compiler", [GCC, CLANG], ids=["gcc", "clang"])
@pytest.mark.parametrize("name", ["prog:*nested", "prog:main*operator()"])
def test_a_function_inside_a_function_has_names(lab, compiler, name):
    build(lab, f"{compiler} -o prog")
    assert labels(lab, "id", name) == ["42"]


@pytest.mark.parametrize("compiler", ["$CXX", f"clang++ --target={MACHINE}-linux-gnu"])
def test_a_class_is_found_in_the_file_that_defines_it(lab, compiler):
    one = f"{compiler} -g $SRC/class_elsewhere.cc"
    build(lab, f"{one} -DHOME -c -o home.o && {one} home.o -o prog")
    assert labels(lab, "job->id", "target") == ["42"]


@pytest.mark.parametrize(
    ("recipe", "reason"),
    [
        (f"{SHARED} -m shared/common -r prog twin && rm shared/common", "shared/common, which is missing"),
        (f"{split(GCC)} && {GCC} -O1 -gsplit-dwarf -c -o prog.o", "prog.dwo, which is missing or of another build"),
        (f"{GCC} -g1 -o prog", "gives no types"),
    ],
    ids=["supplement", "split", "lines only"],
)
def test_a_refusal_names_what_is_missing(lab, recipe, reason):
    build(lab, recipe)
    assert_refused(lab.c2sys("--label", "request->id", "member", "--", "./prog"), reason)
