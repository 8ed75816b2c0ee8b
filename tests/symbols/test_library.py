"""Finding a live process's modules: what a rescan costs, and which files stay open."""

import errno
import mmap
import os
import resource
import shutil
import sys
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest
from support import ask, need

from c2sys.linux.memory import Memory
from c2sys.lookup.search import Search
from c2sys.symbols.elf import ElfFile
from c2sys.symbols.modules import KEPT_BINARIES, Library

HOST = """
import _ctypes, sys
handles = {}
print("ready", flush=True)
for name in map(str.strip, sys.stdin):
    if name in handles:
        _ctypes.dlclose(handles.pop(name))
    else:
        handles[name] = _ctypes.dlopen(name)
    print("done", flush=True)
"""


@pytest.fixture
def host(lab):
    """A process that loads the library that it is told, or unloads it if it has it."""
    lab.build("echo 'int plug(void) { return 7; }' | $CC -shared -fPIC -x c - -o plug.so")
    return lab.serve(sys.executable, "-c", HOST)


def toggle(lab, host, number):
    path = lab.folder / f"plug{number}.so"
    if not path.exists():
        shutil.copy(lab.folder / "plug.so", path)
    assert ask(host, path) == "done"


def scan(library, process, before=None):
    with closing(Memory(process.pid, writable=False)) as memory:
        return library.scan(process.pid, memory, before)


def calls_made_by(work):
    """A measure of cost that no load on the machine changes."""
    events = []
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        work()
    finally:
        sys.setprofile(None)
    return events.count("call") + events.count("c_call")


def test_a_rescan_costs_next_to_nothing_for_each_known_module(lab, host):
    library, costs = Library(), []
    for numbers in (range(10), range(10, 110)):
        for number in numbers[:-1]:
            toggle(lab, host, number)
        before = scan(library, host)
        toggle(lab, host, numbers[-1])
        costs.append(calls_made_by(lambda before=before: scan(library, host, before)))
    assert costs[1] - costs[0] < 500, f"100 more modules took the calls from {costs[0]} to {costs[1]}"


def test_rescans_agree_with_a_fresh_scan(lab, host):
    library, modules, loaded = Library(), None, set()
    for number in (1, 2, 3, 2, 4, 1, 2, 3, 4, 2):
        toggle(lab, host, number)
        modules, fresh = scan(library, host, modules), scan(library, host)
        loaded ^= {f"plug{number}.so"}
        assert {module.name for module in fresh.modules if module.name.startswith("plug")} == loaded
        assert set(modules.modules) == set(fresh.modules), f"after plug{number}.so came or went"
        assert all(modules.at(module.ranges[0][0]) == module for module in fresh.modules)


def test_descriptors_do_not_pile_up_over_many_files(lab, host):
    library, search = Library(), Search(("plug",))
    modules = scan(library, host)
    at_first = len(os.listdir("/proc/self/fd"))
    for number in range(3 * KEPT_BINARIES):
        toggle(lab, host, number)
        modules = scan(library, host, modules)
        assert search.matches(modules.modules[-1])
        toggle(lab, host, number)
        modules = scan(library, host, modules)
    assert len(os.listdir("/proc/self/fd")) - at_first <= KEPT_BINARIES


@contextmanager
def spare_descriptors(count):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    probes = [os.open(os.devnull, os.O_RDONLY) for _ in range(count + 1)]
    for descriptor in probes:
        os.close(descriptor)
    resource.setrlimit(resource.RLIMIT_NOFILE, (probes[-1], limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize("spare", [0, 1, 2])
def test_running_out_of_descriptors_is_raised_and_not_remembered(host, spare):
    library = Library()
    with closing(Memory(host.pid, writable=False)) as memory:
        with spare_descriptors(spare), pytest.raises(OSError) as raised:
            library.scan(host.pid, memory)
        assert raised.value.errno == errno.EMFILE
        names = [module.name for module in library.scan(host.pid, memory).modules]
    assert (names, library.problems) == ([module.name for module in scan(Library(), host).modules], {})


def test_a_process_that_ends_while_its_files_are_opened_spoils_them_for_no_other(lab, host, monkeypatch):
    """Its paths under /proc go with it, as those of a thread do when another calls exec."""
    doomed, open_file = lab.serve(sys.executable, "-c", HOST), ElfFile.open

    def open_too_late(path):
        doomed.kill()
        doomed.wait()
        return open_file(path)

    library = Library()
    with monkeypatch.context() as patch:
        patch.setattr(ElfFile, "open", open_too_late)
        scan(library, doomed)
    names = [module.name for module in scan(library, host).modules]
    assert (names, library.problems) == ([module.name for module in scan(Library(), host).modules], {})


def test_code_from_a_file_that_cannot_be_read_is_known_as_long_as_it_is_mapped(tmp_path):
    path = tmp_path / "code"
    path.write_bytes(bytes(mmap.PAGESIZE))
    library, own = Library(), SimpleNamespace(pid=os.getpid())
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_EXEC):
        modules = scan(library, own, scan(library, own))
    assert [mapping.path for mapping in modules.unread] == [str(path)]
    assert not scan(library, own, modules).unread


PREPARED = """
import os, shutil, sys
from c2sys.symbols.binary import Binary
from c2sys.symbols.elf import ElfFile
binary = Binary(ElfFile.open(shutil.which("node")), "node")
address = next(each.address for each in binary.containing(b"_ZN4node") if binary.elf.is_code(each.address))
binary.prepare_unwinding()
known, events = set(sys.modules), []
sys.setprofile(lambda *details: events.append(None))
rule, name = binary.frame_rules.rule(address, False), binary.name_at(address)
sys.setprofile(None)
assert rule and "node" in name, (rule, name)
assert set(sys.modules) == known, set(sys.modules) - known
assert len(events) < 20_000, len(events)
"""


def test_after_preparing_a_first_frame_imports_nothing_and_indexes_nothing(lab):
    need("node")
    result = lab.run([sys.executable, "-c", PREPARED])
    assert result.returncode == 0, result.stderr
