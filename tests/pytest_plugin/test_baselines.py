"""`pytest --syscall-report` and `--syscall-baseline`: every test has its own entry, and only a change fails it."""

import json

import jsonschema_rs
import pytest
from suites import failed, run, write
from support import ROOT

import c2sys

SAVE, JUDGE, EXACTLY = "--syscall-report=r.json", "--syscall-baseline=r.json", "--syscall-max-growth=0"
XDIST = ("-p", "xdist.plugin", "-n2")
STORE = """
import os

def save(path):
    file = os.open(path, os.O_WRONLY | os.O_CREAT)
    if "sync" in os.environ.get("PLANT", ""):
        os.fsync(file)
    os.close(file)

def load(path):
    for _ in range(10):
        os.getppid()
    if "more" in os.environ.get("PLANT", ""):
        os.getppid(), os.getppid()
"""


def entries(pytester):
    report = c2sys.load(pytester.path / "r.json")
    return {
        entry.name.partition("::")[2]: {name: row.count for name, row in entry.syscalls.items()}
        for entry in report.functions
    }


def test_each_test_has_an_entry_and_fails_for_what_it_has_gained(pytester, monkeypatch):
    write(
        pytester,
        store=STORE,
        test_it="""
        import os, pytest, store

        def test_save(tmp_path):
            store.save(tmp_path / "data")

        @pytest.mark.parametrize("path", ["a b"])
        def test_load(path):
            store.load(path)

        def test_mended():
            assert "PLANT" in os.environ
            os.getuid()

        @pytest.mark.skipif("PLANT" not in os.environ, reason="it is new")
        def test_new():
            os.getuid()

        @pytest.mark.no_syscall_baseline
        def test_left_alone():
            assert "TracerPid:\\t0" in open("/proc/self/status").read()
        """,
    )
    assert failed(run(pytester, SAVE, *XDIST)) == ["test_mended"]
    assert entries(pytester) == {
        "test_save": {"openat": 1, "close": 1},
        "test_load[a b]": {"getppid": 10},
        "test_mended": {},
    }
    saved = (pytester.path / "r.json").read_text()
    jsonschema_rs.validate(json.loads((ROOT / "c2sys/report/schema.json").read_text()), json.loads(saved))

    monkeypatch.setenv("PLANT", "sync more")
    result = run(pytester, JUDGE, SAVE, "--syscall-max-growth=20")
    assert failed(result) == ["test_save"] and (pytester.path / "r.json").read_text() == saved
    result.stdout.fnmatch_lines(
        [
            "new syscalls since the baseline: fsync",
            "    1 x fsync from py:test_it.test_save (test_it.py:4) > py:store.save (store.py:6)",
            "held 2 tests to r.json: 1 failed",
            "2 tests have no baseline:",
            "  test_it.py::test_mended",
            "  test_it.py::test_new",
            "r.json was not written*",
        ]
    )

    result = run(pytester, JUDGE, "--syscall-max-growth=19", *XDIST)
    assert failed(result) == ["test_load[a", "test_save"]
    result.stdout.fnmatch_lines(["syscalls grew from 10 to 12*", "    2 x getppid from * (store.py:13)"])


def test_order_and_options_fail_no_test_but_a_change_still_does(pytester, monkeypatch):
    write(
        pytester,
        store=STORE,
        lazy="import os; os.getuid()",
        caches="""
        import functools, os

        @functools.cache
        def database():
            with open("database", "w") as file:
                os.fsync(file)

        @functools.cache
        def template(name):
            open(__file__).read()
        """,
        conftest="""
        import os

        def pytest_collection_modifyitems(items):
            if "REVERSE" in os.environ:
                items.reverse()
        """,
        test_it="""
        import ctypes, gc, os, pwd, sqlite3, subprocess, threading, pytest, caches, store
        from hypothesis import example, given, settings, strategies

        class Cycle:
            def __del__(self):
                os.getgid()

        @pytest.mark.parametrize("turn", [0, 1])
        class TestTurns:
            def test_import(self, turn):
                import lazy

            def test_once(self, turn):
                caches.database()

            @pytest.mark.parametrize("key", "ab")
            def test_by_key(self, turn, key):
                caches.template(key)

            def test_garbage(self, turn):
                gc.collect()
                cycle = Cycle()
                cycle.itself = cycle

            def test_thread(self, turn):
                thread = threading.Thread(target=os.getuid)
                thread.start(), thread.join()

        def test_first_uses(tmp_path):
            pwd.getpwuid(os.getuid())
            ctypes.CDLL("libresolv.so.2")
            sqlite3.connect(tmp_path / "db").execute("create table t(a)").connection.close()

        def test_later_uses(tmp_path):
            test_first_uses(tmp_path)

        def test_output(subtests):
            print("x" * 100_000, flush=True)
            with subtests.test():
                print("y")

        def test_folder(tmp_path):
            tmp_path.resolve()

        def test_children():
            assert "TracerPid:\\t0" in subprocess.check_output(["cat", "/proc/self/status"], text=True)
            if not (child := os.fork()):
                os._exit("TracerPid:\\t0" not in open("/proc/self/status").read())
            assert os.waitpid(child, 0)[1] == 0

        @settings(max_examples=5, database=None)
        @given(strategies.just(0) | strategies.integers(0, 9))
        @example(-1)
        def test_examples(number):
            if number < 0 and "REVERSE" in os.environ:
                os.getuid()
            store.save("data")

        def test_save():
            store.save("data")
        """,
    )
    assert run(pytester, SAVE, "--capture=sys").ret == 0
    monkeypatch.setenv("REVERSE", "1")
    result = run(pytester, JUDGE, EXACTLY, "-s")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["4 tests made more syscalls*", "*test_once[[]1]: *fsync*", "3 tests started threads*"])
    monkeypatch.setenv("PLANT", "sync")
    assert failed(run(pytester, JUDGE, EXACTLY, *XDIST)) == ["test_examples", "test_save"]


def test_budgets_and_entries_do_not_notice_each_other(pytester):
    write(
        pytester,
        test_it="""
        import os, pytest, c2sys

        @pytest.fixture
        def around():
            with c2sys.block() as block:
                yield
            assert not {"getpid", "gettid", "sendto", "poll", "readlinkat"} & block.report["block"].syscalls.keys()
            assert block.report["block"].syscalls["getppid"].count == 1

        @pytest.mark.syscall_budget(1)
        def test_marked():
            os.getppid()

        def test_blocks(syscall_budget):
            os.getppid()
            with syscall_budget(1, syscalls="getuid", spawned=True) as outer:
                os.getppid()
                with c2sys.block(syscalls="getuid", spawned=True):
                    os.getuid()
            os.getppid()
            assert list(outer.report) == ["block"]

        def test_within_a_block(around):
            os.getppid()

        @pytest.fixture
        def mocks(monkeypatch):
            for name in ("time.monotonic", "time.monotonic_ns", "os.open", "os.getpid", "os.uname", "pickle.dumps"):
                monkeypatch.setattr(name, None)

        @pytest.mark.syscall_budget(1)
        def test_among_mocks(mocks):
            os.getppid()

        def test_attach(syscall_budget):
            with syscall_budget.attach("libc:getppid", 1):
                os.getppid()
        """,
    )
    result = run(pytester, SAVE)
    assert result.ret == 0
    result.stdout.fnmatch_lines(["1 test could not be counted:", "*test_attach: it attaches to its own process"])
    assert entries(pytester) == {
        "test_marked": {"getppid": 1},
        "test_among_mocks": {"getppid": 1},
        "test_blocks": {"getppid": 3, "getuid": 1},
        "test_within_a_block": {"getppid": 1},
    }


HIDDEN = """
import ctypes, os, pathlib, pwd, threading, time, uuid, pytest
from concurrent.futures import ThreadPoolExecutor

IS_PLANTED = "PLANT" in os.environ

def is_at_rest(thread):
    clock, status = time.pthread_getcpuclockid(thread.ident), pathlib.Path(f"/proc/{thread.native_id}/status")
    before = time.clock_gettime_ns(clock)
    time.sleep(0.01)  # One that waits for the GIL sleeps too, but would get it now.
    return "(sleeping)" in status.read_text() and time.clock_gettime_ns(clock) == before

@pytest.fixture
def pool():
    with ThreadPoolExecutor(1) as pool:
        worker = pool.submit(threading.current_thread).result()
        while not is_at_rest(worker):
            pass
        yield pool

def test_root():
    pwd.getpwuid(0)
    ctypes.CDLL(None).prctl(23, 0, 0, 0, 0)  # As libcap does when a name service loads it.
    if IS_PLANTED:
        os.access("/", os.F_OK)

def test_import():
    uuid.uuid1()
    import lazy

def test_pool(pool):
    if IS_PLANTED:
        pool.submit(os.getppid).result()
"""


def test_no_new_syscall_passes_without_a_word(pytester, monkeypatch):
    lazy = "import os\nif 'PLANT' in os.environ:\n    os.fsync(os.open(__file__, os.O_RDONLY))"
    write(pytester, test_it=HIDDEN, lazy=lazy)
    assert run(pytester, SAVE).ret == 0
    assert "prctl" not in entries(pytester)["test_root"]
    assert entries(pytester)["test_import"] == {}
    monkeypatch.setenv("PLANT", "1")
    result = run(pytester, JUDGE)
    assert failed(result) == ["test_import", "test_root"]
    result.stdout.fnmatch_lines(
        ["*1 x fsync from *test_import* > py:lazy.<module> (lazy.py:3)", "1 test used other threads*", "*::test_pool"]
    )
    result = run(pytester, JUDGE, SAVE, "-k", "test_import")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["*::test_import: fsync", "it no longer has 2 tests that this run left out"])


CLOSING = """
import os, stat, pytest
import c2sys

def take_over_sockets():
    numbers = [n for n in range(3, 100) if os.path.exists(f"/proc/self/fd/{n}") and stat.S_ISSOCK(os.fstat(n).st_mode)]
    assert numbers
    return [os.dup2(os.pipe()[0], number) for number in numbers]

taken = []

@pytest.fixture
def closed_before():
    taken.extend(take_over_sockets())

def test_in_the_body():
    taken.extend(take_over_sockets())

def test_in_a_block():
    with pytest.raises(c2sys.Error, match="closed c2sys's descriptor"), c2sys.block():
        taken.extend(take_over_sockets())

def test_next():
    os.getppid()

def test_in_a_fixture(closed_before):
    assert all(stat.S_ISFIFO(os.fstat(number).st_mode) for number in taken)
"""


def test_a_descriptor_that_a_test_has_taken_over_is_left_alone(pytester):
    write(pytester, test_it=CLOSING)
    result = run(pytester, SAVE)
    result.assert_outcomes(passed=4)
    result.stdout.fnmatch_lines(["2 tests could not be counted:", "*test_in_the_body: the code has closed*"])
    assert entries(pytester).keys() == {"test_next", "test_in_a_fixture"}


def test_a_baseline_outside_the_project_changes_no_name(pytester, tmp_path):
    write(pytester, test_it="def test_it(): pass")
    assert run(pytester, "--syscall-report", tmp_path / "r.json").ret == 0
    run(pytester, "--syscall-baseline", tmp_path / "r.json").stdout.fnmatch_lines(["held 1 test to *"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([EXACTLY], "*add --syscall-baseline FILE"),
        ([JUDGE, "--syscall-max-growth=nan"], "*'nan' is not a percentage*"),
        ([JUDGE], "*cannot load *r.json: No such file or directory; name a file that --syscall-report wrote"),
        ([f"--syscall-baseline={ROOT}/tests/saved/c2sys-1.json"], "*it has counted other syscalls*"),
        (["--syscall-report=nowhere/r.json"], "*cannot write nowhere/r.json*"),
    ],
)
def test_wrong_options_get_one_line(pytester, arguments, message):
    result = run(pytester, *arguments)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([message])
