import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings
from quick import DEFAULT, ENGINES, left_out

pytest.register_assert_rewrite("support")
from support import CROSS, Lab, bpf_obstacle  # noqa: E402

pytest_plugins = ["pytester"]
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out slow tests, and let the engines take turns")


def pytest_generate_tests(metafunc):
    names = set(metafunc.fixturenames)
    if metafunc.definition.get_closest_marker("explains") and {each for each in names if each.endswith("lab")} == {
        "lab"
    }:
        metafunc.parametrize("lab", [DEFAULT, "ptrace"], indirect=True)


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        dropped = left_out(items)
        config.hook.pytest_deselected(items=list(dropped))
        items[:] = [item for item in items if item not in dropped]


def pytest_configure():
    """Under nohup, or in a shell's background job, these come ignored, and c2sys would keep them so."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


@pytest.fixture(scope="session")
def builds(tmp_path_factory):
    shared = tmp_path_factory.getbasetemp()
    shared = shared.parent if os.environ.get("PYTEST_XDIST_WORKER") else shared
    folder = Path(os.environ.get("C2SYS_TEST_BUILDS", shared / "builds"))
    folder.mkdir(exist_ok=True)
    return folder


@pytest.fixture
def lab(request, tmp_path, builds):
    with Lab(tmp_path, builds) as lab:
        lab.engine = getattr(request, "param", DEFAULT)
        yield lab


@pytest.fixture
def ptrace_lab(lab):
    lab.engine = "ptrace"
    return lab


@pytest.fixture
def bpf_lab(lab):
    if not CROSS and (reason := bpf_obstacle()):
        pytest.skip(reason)
    lab.engine = "bpf"
    return lab


@pytest.fixture
def inline_lab(lab):
    lab.engine = "inline"
    return lab


@pytest.fixture(params=ENGINES)
def each_lab(request):
    """A lab for the default, which passes no --engine, and one for each engine."""
    return request.getfixturevalue("lab" if request.param == DEFAULT else f"{request.param}_lab")
