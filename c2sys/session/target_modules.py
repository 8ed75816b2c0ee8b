"""The modules of a request's targets, and their debug files, found without tracing or running them."""

import os
import re
import subprocess
from collections.abc import Callable
from contextlib import closing, suppress

from c2sys.base.text import from_system
from c2sys.errors import Error
from c2sys.linux import procfs
from c2sys.linux.memory import Memory
from c2sys.protocol.request import Request
from c2sys.session.command import find_program
from c2sys.session.options import Options
from c2sys.symbols.binary import Binary
from c2sys.symbols.debuginfod import Fetcher
from c2sys.symbols.elf import BadElf, ElfFile, NotElf
from c2sys.symbols.modules import Library, Module
from c2sys.tracee.refusals import refusal


def target_modules(options: Options, request: Request, library: Library) -> list[Module]:
    if request.is_command:
        return _linked_modules(find_program(options))
    pids = [*request.pids, *(procfs.descendants(list(request.pids)) if request.children else [])]
    return [module for pid in pids for module in _mapped_modules(pid, library)]


def _mapped_modules(pid: int, library: Library) -> list[Module]:
    """Yama guards a process's memory but not its maps, and the files are nearly always enough."""
    tid = procfs.live_thread(pid)
    if not procfs.mappings(tid):
        raise refusal(pid, tid)
    memory = Memory(None)
    with suppress(OSError):
        memory = Memory(tid, writable=False)
    with closing(memory):
        return library.scan(tid, memory).modules


def _linked_modules(program: str) -> list[Module]:
    """The program, and the libraries that its loader says it needs. None of their code is run."""
    executable = _module(program, is_executable=True)
    loader = executable.binary.elf.interpreter
    paths: list[bytes] = []
    with suppress(OSError):
        if loader:
            listing = subprocess.run(
                [loader, "--list", os.path.abspath(program)], capture_output=True, check=False
            ).stdout
            paths = re.findall(rb"(?m)(?:=> |^\t)([^\t\n]*/[^\t\n]*) \(0x", listing.replace(b" => ", b"\n\t"))
    return [executable, *(_module(os.fsdecode(path), is_executable=False) for path in dict.fromkeys(paths))]


def _module(path: str, is_executable: bool) -> Module:
    real = os.path.realpath(path)
    try:
        run_as = os.path.basename(path) if is_executable else None
        return Module(Binary(ElfFile.open(real), real), 0, real, (), is_executable, run_as=run_as)
    except NotElf as problem:
        advice = "name the program that it starts, or use --list with -p"
        raise Error(f"cannot list {from_system(path)}: it {problem}; {advice}") from None
    except (OSError, BadElf) as problem:
        cause = problem.strerror if isinstance(problem, OSError) else f"it {problem}"
        raise Error(f"cannot list {from_system(path)}: {cause}; name a readable 64-bit program") from None


def fetch_debug_files(
    options: Options, request: Request, notify: Callable[[str], None], keep_waiting: Callable[[], bool] = lambda: True
) -> None:
    """Download what the targets lack, for --debuginfod, before any of them is touched and however long that takes."""
    fetcher = Fetcher()
    try:
        modules = target_modules(options, request, Library())
    except Error:
        return  # A script has no modules, and what is wrong with a target is for the run itself to say.
    lacking = {each.binary: each for each in modules if each.binary.missing_build_id}
    if lacking:
        first, *others = lacking.values()
        notify(f"asking debuginfod for the symbols of {first.name}" + f" and {len(others)} more" * bool(others))
    for binary, module in lacking.items():
        is_missing = fetcher.complete(binary, keep_waiting).missing_build_id
        if fetcher.failure:
            notify(f"cannot fetch debug files: {fetcher.failure}; check DEBUGINFOD_URLS. Going on without them")
        if fetcher.failure or not keep_waiting():
            return
        if is_missing and module.is_executable:
            notify(f"no debuginfod server has the symbols of {from_system(module.path)}")
