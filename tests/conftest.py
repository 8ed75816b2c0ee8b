import os
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support")
from support import CROSS, Lab  # noqa: E402

pytest_plugins = ["pytester"]
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def builds(tmp_path_factory):
    shared = tmp_path_factory.getbasetemp()
    shared = shared.parent if os.environ.get("PYTEST_XDIST_WORKER") else shared
    folder = Path(os.environ.get("C2SYS_TEST_BUILDS", shared / "builds"))
    folder.mkdir(exist_ok=True)
    return folder


@pytest.fixture
def lab(tmp_path, builds):
    with Lab(tmp_path, builds) as lab:
        yield lab


@cache
def bpf_obstacle():
    """Only what the machine lacks is a reason to skip; a program that the kernel rejects is a failure."""
    from c2sys.linux import procfs

    if not (procfs.has_capability(21) and procfs.read("/proc/self/uid_map").split()[2] == b"4294967295"):
        return "the bpf engine needs root"
    if not all(map(os.path.exists, ("/sys/kernel/btf/vmlinux", "/sys/bus/event_source/devices/uprobe"))):
        return "this kernel has no BTF or no uprobes"
    if tuple(map(int, os.uname().release.split("-")[0].split(".")[:2])) < (6, 1):
        return "this kernel has no sleepable uprobes"
    return None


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


@pytest.fixture(params=["ptrace", "inline", "bpf"])
def each_lab(request):
    """A lab for each engine."""
    return request.getfixturevalue("lab" if request.param == "ptrace" else f"{request.param}_lab")
