"""The functions that are watched so that a process can be followed safely, and where a binary has them."""

import re
import signal

from c2sys.arch import cpu, syscall_numbers
from c2sys.arch.code import Flow
from c2sys.lookup.functions import code_pieces, function_around
from c2sys.runtimes.catalog import runtimes
from c2sys.runtimes.interface import Watch
from c2sys.symbols import golang
from c2sys.symbols.binary import Binary, per_binary
from c2sys.symbols.cpython.builds import is_readable_python
from c2sys.symbols.cpython.calling import builtins_named, is_greenlet
from c2sys.symbols.hook import is_hook
from c2sys.symbols.tables import CODE, Kind, Symbol

PR_SET_DUMPABLE = 4

LOADER = Watch(title="loader", symbols=("_dl_debug_state",))
RESOLVER = Watch(title="IFUNC resolver")
RESOLVED = Watch(title="return from a resolver")

PTRACE = Watch(title="ptrace", symbols=("ptrace",))
PRCTL = Watch(title="prctl", symbols=("prctl",), only_if_first=(PR_SET_DUMPABLE,))
EXIT = Watch(title="exit", symbols=("exit",))
LEAK_CHECK = Watch(title="leak check", symbols=("__lsan_do_leak_check", "__lsan_do_recoverable_leak_check"))

# Each interpreter of Python's calls one of these as it starts, and greenlet has been relocated by the last.
PYTHON_IMPORT = Watch(
    title="Python import", symbols=("PyImport_ImportFrozenModuleObject", "PyModule_ExecDef", "PyInit__greenlet")
)
SET_EVALUATOR = Watch(title="frame evaluator", symbols=("_PyInterpreterState_SetEvalFrameFunc",))
MONITOR, PERF_SWITCH = Watch(title="sys.monitoring.register_callback"), Watch(title="switch of perf's trampolines")
_BUILTINS = {
    "register_callback": MONITOR,
    "activate_stack_trampoline": PERF_SWITCH,
    "deactivate_stack_trampoline": PERF_SWITCH,
}
QUESTION = Watch(title="question of the Python hook", symbols=("hook_ask",))
# The hook's events. Each takes the position of a slot's frames, or 0 for all the frames of a greenlet. The last two
# also take the key under which those wait: the Python frame of a coroutine, or the greenlet. SUSPEND's third
# argument says that the greenlet has finished.
RAISE = Watch(title="exception that ends a call", symbols=("hook_raise",))
SUSPEND = Watch(title="call that waits", symbols=("hook_suspend",))
RESUME = Watch(title="call that goes on", symbols=("hook_resume",))
PYTHON_EVENTS = (RAISE, SUSPEND, RESUME)
FOR_PYTHON = (PYTHON_IMPORT, SET_EVALUATOR, MONITOR, PERF_SWITCH, QUESTION, *PYTHON_EVENTS)

# The three ways to a clone whose flags the program chooses: libc's wrapper, its syscall(), and inline assembly.
CLONE = Watch(title="clone", symbols=("clone",))
SYSCALL = Watch(
    title="syscall",
    symbols=("syscall",),
    only_if_first=(syscall_numbers.NUMBERS["clone"], syscall_numbers.NUMBERS["clone3"]),
)
RAW_CLONE = Watch(title="raw clone")

SIGACTION = Watch(title="sigaction", symbols=("sigaction",), only_if_first=(signal.SIGTRAP,))
GO_SIGACTION = Watch(
    title="runtime.sigaction",
    symbols=("runtime.sigaction",),
    arguments=cpu.go_arguments,
    only_if_first=(signal.SIGTRAP,),
)
SIGMASK = Watch(title="signal mask", symbols=("sigprocmask", "pthread_sigmask"))

# Only an engine that may leave a trap in the code needs these.
FOR_TRAPS = frozenset({CLONE, SYSCALL, RAW_CLONE, SIGACTION, GO_SIGACTION, SIGMASK})
_NAMED = (LOADER, PTRACE, PRCTL, EXIT, LEAK_CHECK, CLONE, SYSCALL, SIGACTION, GO_SIGACTION, SIGMASK)
_DT_NEEDED = 1
_LARGEST_WRAPPER = 1024
# By a part of a function's name: others of its library, of which the binary must have one.
_COMPANIONS = {
    "_Unwind_": ("_Unwind_RaiseException", "_Unwind_Resume"),
    "__lsan_": ("__sanitizer_set_report_path",),
}


@per_binary
def watches_in(binary: Binary) -> dict[int, Watch]:
    """Find each watched function of a binary, by its address."""
    watches = [*_NAMED, *(watch for runtime in runtimes() for watch in runtime.watches)]
    by_name = {name: watch for watch in watches for name in watch.symbols}
    named = [symbol for symbol in dict.fromkeys(binary.named(by_name)) if symbol.kind in CODE]
    found = {symbol.address: by_name[symbol.name] for symbol in named if _is_genuine(binary, symbol)}
    for watch in watches:
        if watch.find_unnamed and watch not in found.values():
            found |= dict.fromkeys(watch.find_unnamed(binary), watch)
    return found


@per_binary
def python_watches_in(binary: Binary) -> dict[int, Watch]:
    """Find the functions that are watched only where Python functions are traced."""
    is_python = is_readable_python(binary) or is_greenlet(binary)
    watches = (QUESTION, *PYTHON_EVENTS) if is_hook(binary) else (PYTHON_IMPORT, SET_EVALUATOR) if is_python else ()
    found = {each.address: watch for watch in watches for each in binary.named(watch.symbols) if each.kind in CODE}
    builtins = builtins_named(binary, tuple(_BUILTINS)) if is_readable_python(binary) else {}
    return found | {address: _BUILTINS[name] for address, name in builtins.items()}


@per_binary
def raw_clones_in(binary: Binary) -> list[int]:
    """Where code loads the number of clone itself. The C library and Go choose their own flags, and are passed over."""
    if _is_shared_libc(binary):
        return []
    found = [
        address + match.start() for address, code in code_pieces(binary) for match in re.finditer(cpu.raw_clone, code)
    ]
    return [address for address in found if not binary.is_go(address) and _starts_instruction(binary, address)]


def _starts_instruction(binary: Binary, address: int) -> bool:
    function = function_around(binary, address)
    if function is None or address >= function.end:
        return False
    code = binary.elf.read(function.start, address - function.start + cpu.longest_instruction)
    return cpu.instructions.starts_instruction(code, address - function.start)


def _is_genuine(binary: Binary, symbol: Symbol) -> bool:
    """Whether a function with a watched name is the real one: a program may call its own function `ptrace` too.

    A sanitizer's interceptor, or any other wrapper, is passed over as well, since it ends by calling the real one.
    A name that is not known to be another library's is taken to be the C library's.
    """
    name = symbol.name
    if name.startswith("runtime."):
        return golang.is_go(binary.elf)
    if not symbol.is_global and any(each.is_global and each.address != symbol.address for each in binary.named([name])):
        return False
    if name.startswith("_dl_"):
        return _stands_alone(binary)
    for prefix, companions in _COMPANIONS.items():
        if name.startswith(prefix):
            return bool(binary.named(companions))
    if _is_shared_libc(binary):
        return symbol.is_global
    return _stands_alone(binary) and _is_of_static_libc(binary, symbol)


@per_binary
def _is_shared_libc(binary: Binary) -> bool:
    """glibc, the libpthread of its older releases, or musl: the library that has errno."""
    return any(symbol.kind is not Kind.IMPORT for symbol in binary.dynamic_symbols("__errno_location").values())


def _stands_alone(binary: Binary) -> bool:
    """Whether it needs no library, as only a loader or a static program does."""
    return _DT_NEEDED not in binary.elf.dynamic_tags()


def _is_of_static_libc(binary: Binary, symbol: Symbol) -> bool:
    """Among the program's own functions, libc's has a name that C reserves too, or makes the syscall itself."""
    reserved = [prefix + symbol.name for prefix in ("_", "__", "__libc_")]
    return (
        symbol.name.startswith("_")
        or any(alias.address == symbol.address for alias in binary.named(reserved))
        or _makes_its_syscall(binary, symbol)
        # musl's clone leaves the syscall to a function in assembly.
        or (symbol.name == "clone" and symbol.is_global and bool(binary.named(["__clone"])))
    )


def _makes_its_syscall(binary: Binary, symbol: Symbol) -> bool:
    code = binary.elf.read(symbol.address, min(symbol.size, _LARGEST_WRAPPER))
    instructions = cpu.instructions.decode(code, 0)
    if not any(each.flow == Flow.SYSCALL for each in instructions):
        return False
    number = syscall_numbers.NUMBERS.get("rt_sigprocmask" if symbol.name == "pthread_sigmask" else symbol.name)
    return number is None or any(
        cpu.instructions.effect(code[each.address :], 0).constant == number for each in instructions
    )
