"""The `syscall_budget` marker and fixture: what they count, and what they say."""

import subprocess
import sys

import pytest
from suites import failed, run, write
from support import PATIENCE


def test_the_fixture_and_the_marker_name_the_lines(pytester):
    write(
        pytester,
        test_it="""
        import os, pytest

        def wasteful():
            for _ in range(3):
                os.getppid()

        def test_within(syscall_budget):
            with syscall_budget(3, "fsync=0"):
                wasteful()

        def test_over(syscall_budget):
            with syscall_budget(2):
                wasteful()

        @pytest.mark.syscall_budget(4)
        def test_marked_within(syscall_budget, tmp_path):
            os.getuid()
            with syscall_budget(3):
                wasteful()

        @pytest.mark.syscall_budget("getppid=0")
        def test_marked_over():
            wasteful()

        def test_untraced():
            assert "TracerPid:\\t0" in open("/proc/self/status").read()
        """,
    )
    result = run(pytester, "--strict-markers")
    result.assert_outcomes(passed=3, failed=2)
    result.stdout.fnmatch_lines(
        [
            "*block broke --max 2 *",
            "*3 x getppid from py:test_it.test_over (test_it.py:13) > py:test_it.wasteful (test_it.py:5)",
            "*test_marked_over broke --max getppid=0 *",
            "*3 x getppid from py:test_it.test_marked_over (test_it.py:23) > py:test_it.wasteful (test_it.py:5)",
        ]
    )


def test_no_budget_of_a_test_is_passed_over(pytester):
    write(
        pytester,
        test_it="""
        import os, pytest

        pytestmark = pytest.mark.syscall_budget("getuid=0", "getgid=0")

        @pytest.mark.syscall_budget("getppid=0")
        @pytest.mark.syscall_budget(10)
        def test_stacked():
            os.getppid()

        @pytest.mark.syscall_budget(10)
        def test_inherited():
            os.getuid()

        @pytest.mark.syscall_budget("getuid=1")
        def test_replaced():
            os.getuid()

        def test_passed_over():
            pass

        class Later:
            def __await__(self):
                yield os.getuid()

        def test_awaited_later():
            return Later()
        """,
        test_late="""
        import os, pytest

        @pytest.fixture
        def strict(request):
            request.applymarker(pytest.mark.syscall_budget(0))

        def test_from_a_fixture(strict):
            os.getppid()

        def test_without_with(syscall_budget):
            syscall_budget(0)

        def test_attach_without_with(syscall_budget):
            syscall_budget.attach("libc:getcwd", 0)

        def test_asked_for_late(request):
            request.getfixturevalue("syscall_budget")(0)
        """,
        conftest="""
        def pytest_pyfunc_call(pyfuncitem):
            if pyfuncitem.name == "test_awaited_later":
                return bool(list(pyfuncitem.obj().__await__()))
            return pyfuncitem.name == "test_passed_over" or None
        """,
    )
    result = run(pytester)
    result.assert_outcomes(passed=2, failed=7, errors=1)
    for text in (
        "*put the code under `with syscall_budget(...):`",
        "*put the code under `with syscall_budget.attach(...):`",
        "*the marker held nothing*",
        *(f"*test_{name} broke*" for name in ("stacked", "inherited", "from_a_fixture", "awaited_later")),
    ):
        result.stdout.fnmatch_lines([text])


BODIES = """
import asyncio, os, unittest
from unittest import mock
import anyio, pytest
from hypothesis import given, settings, strategies

pytestmark = pytest.mark.syscall_budget(int(os.environ["LIMIT"]), syscalls="!%memory,getpid")

def twice():
    '''
    >>> twice()
    '''
    os.getppid(), os.getppid()

class TestCase(unittest.TestCase):
    def setUp(self):
        os.getuid()
        self.addCleanup(os.getuid)

    def tearDown(self):
        os.getuid()

    def test_unittest(self):
        twice()

    def test_unittest_subtests(self):
        for number in range(2):
            with self.subTest(number=number):
                os.getppid()

    @unittest.skip("as it says")
    def test_skipped(self):
        pass

class TestLoop(unittest.IsolatedAsyncioTestCase):
    async def asyncSetUp(self):
        os.getuid()

    async def test_isolated(self):
        os.getppid()
        await asyncio.create_task(self.other_task())

    async def other_task(self):
        await asyncio.sleep(0.001)
        os.getppid()

class TestPlain:
    def test_method(self, request):
        assert request.instance is self
        twice()

@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_anyio(anyio_backend):
    await anyio.lowlevel.checkpoint()
    twice()

def test_subtests(subtests):
    for number in range(2):
        with subtests.test(number=number):
            os.getppid()

@pytest.fixture
def busy():
    os.getuid()

def test_late_fixture(request):
    request.getfixturevalue("busy")
    twice()

@mock.patch("colorsys.ONE_THIRD")
def test_patched(third, tmp_path):
    twice()

@settings(max_examples=5, database=None)
@given(strategies.integers())
def test_examples(number):
    twice()

def test_in_a_thread():
    twice()
"""
IN_A_THREAD = """
from concurrent.futures import ThreadPoolExecutor

def pytest_pyfunc_call(pyfuncitem):
    if pyfuncitem.name == "test_in_a_thread":
        return ThreadPoolExecutor().submit(pyfuncitem.obj).result() or True

def pytest_collection_modifyitems(items):
    items[0].own_markers.append(items[1].get_closest_marker("syscall_budget"))  # The doctest.
"""
PLUGINS = ("-p", "anyio.pytest_plugin", "--doctest-modules", "test_it.py")


@pytest.mark.parametrize("limit", [2, 1])
def test_the_marker_counts_the_body_and_no_more(pytester, monkeypatch, limit):
    monkeypatch.setenv("LIMIT", str(limit))
    write(pytester, test_it=BODIES, conftest=IN_A_THREAD)
    result = run(pytester, *PLUGINS)
    assert (len(failed(result)), result.parseoutcomes()["skipped"]) == (0 if limit == 2 else 12, 1)
    assert result.stdout.str().count("the worst made 2: getppid 2") >= len(failed(result))


def test_work_that_another_thread_does_gets_a_warning(pytester):
    write(
        pytester,
        test_it="""
        import asyncio, os, sys, pytest
        from concurrent.futures import ThreadPoolExecutor

        pool = ThreadPoolExecutor(1, "pooled")
        pool.submit(int).result()

        @pytest.mark.syscall_budget("getppid=0")
        def test_new_thread():
            asyncio.run(asyncio.to_thread(os.getppid))

        @pytest.mark.syscall_budget("getppid=0")
        def test_old_thread():
            pool.submit(os.getppid).result()

        def test_fixture(syscall_budget):
            with syscall_budget("getppid=0", spawned=True):
                pool.submit(os.getppid).result()

        def test_run(syscall_budget):
            syscall_budget.run("libc:system", "getppid=0", command=[sys.executable, "-c", "import os; os.system(':')"])

        def test_attach(syscall_budget):
            with syscall_budget.attach("libc:system", "getppid=0"):
                os.system(":")

        @pytest.mark.syscall_budget("getppid=1", spawned=True)
        def test_counted():
            asyncio.run(asyncio.to_thread(os.getppid))

        @pytest.mark.syscall_budget("getppid=0")
        def test_alone():
            print("nothing for the pool")
        """,
    )
    result = run(pytester, "-p", "xdist.plugin", "-n1")
    result.assert_outcomes(passed=7, warnings=5)
    result.stdout.fnmatch_lines(
        [
            "*test_it.py:7: SyscallBudgetWarning: a call of test_new_thread started a thread*spawned=True counts them",
            "*the thread pooled_0 ran during test_old_thread, and its syscalls are not counted*",
            "*the thread pooled_0 ran during block*",
            "test_it.py::test_run",
            "test_it.py::test_attach",
        ]
    )


def test_the_plugin_needs_nothing_that_pytest_6_lacks():
    newer = "StashKey", "Config", "Parser", "FixtureRequest", "TestReport", "Stash"
    script = (
        f"import pytest\nfor name in {newer}: delattr(pytest, name)\nfrom c2sys.pytest_plugin import budgets, suite"
    )
    assert subprocess.run([sys.executable, "-c", script], timeout=PATIENCE).returncode == 0
