"""CPython's own tests of all that a tracer of Python calls could disturb end just as they do untraced."""

import json
from collections import Counter

import pytest
from support import PATIENCE, PROGRAMS, ROOT, lacking, need

# scripts/need_packages.sh unpacks them here.
SUITES = ROOT / "build/tools/cpython-tests"
PYTHONS = {"3.11": "/usr/bin/python3", "3.13": "python3.13"}
QUICK = ["test_generators", "test_exceptions", "test_sys_setprofile"]
# These start many interpreters, or sleep for most of a minute.
SLOW = ["test_audit", "test_threading", "test_signal"]
CASES = [
    *[(version, module) for version in PYTHONS for module in QUICK],
    *[pytest.param(version, module, marks=pytest.mark.slow) for version in PYTHONS for module in SLOW],
    ("3.13", "test_monitoring"),
]


def python_with_its_tests(lab, version):
    """The tests start children with -I, which import them again. Those ignore PYTHONPATH, but not a .pth file."""
    need(PYTHONS[version])
    if not (SUITES / version).exists():
        lacking(f"the test package of CPython {version}")
    lab.run([PYTHONS[version], "-m", "venv", "--without-pip", "environment"]).check_returncode()
    packages = lab.folder / f"environment/lib/python{version}/site-packages"
    (packages / "suite.pth").write_text(f"import sys; sys.path.insert(0, {str(SUITES / version)!r})")
    return lab.folder / "environment/bin/python"


def results(lab, name, command):
    """Return how each case ended, and what was printed."""
    with open(lab.folder / f"{name}.log", "w+", errors="replace") as log:
        status = lab.spawn([*command, f"{name}.json"], stdout=log, stderr=log).wait(5 * PATIENCE)
        log.seek(0)
        printed = log.read()
    assert status == 0, printed
    return json.loads((lab.folder / f"{name}.json").read_text()), printed


@pytest.mark.parametrize(("version", "module"), CASES)
def test_each_case_ends_as_it_does_untraced(lab, version, module):
    command = [python_with_its_tests(lab, version), PROGRAMS / "cpython_results.py", module]
    plain, printed = results(lab, "plain", command)
    # The tests and the interpreter may be of different patch releases, so that a case fails even untraced.
    endings = Counter(plain.values())
    assert endings["passed"] >= 15 and endings["failed"] <= 2, printed

    traced, printed = results(lab, "traced", lab.command_line("-q", "--json", "report.json", "py:os.*", "--", *command))
    assert traced == plain, printed
    assert any(function["calls"] for function in lab.report()["functions"])
