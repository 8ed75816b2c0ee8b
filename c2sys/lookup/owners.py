"""Whether a function with a watched name is the real one: a program may call its own function `ptrace` too.

A sanitizer's interceptor, or any other wrapper, is passed over as well, since it ends by calling the real one.
"""

from c2sys.arch import cpu, syscall_numbers
from c2sys.arch.code import Flow
from c2sys.symbols import golang
from c2sys.symbols.binary import Binary, per_binary
from c2sys.symbols.elf import PT_DYNAMIC
from c2sys.symbols.tables import Kind, Symbol

_DT_NEEDED = 1
_LARGEST_WRAPPER = 1024
# By a part of a function's name: others of its library, of which the binary must have one.
_COMPANIONS = {
    "_Unwind_": ("_Unwind_RaiseException", "_Unwind_Resume"),
    "__lsan_": ("__sanitizer_set_report_path",),
}


def is_genuine(binary: Binary, symbol: Symbol) -> bool:
    """A name that is not known to be another library's is taken to be the C library's."""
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
    if is_shared_libc(binary):
        return symbol.is_global
    return _stands_alone(binary) and _is_of_static_libc(binary, symbol)


@per_binary
def is_shared_libc(binary: Binary) -> bool:
    """glibc, the libpthread of its older releases, or musl: the library that has errno."""
    table = binary.dynamic
    indexes = table.indexes_named(["__errno_location"]) if table else []
    return table is not None and any(table.symbol(index).kind is not Kind.IMPORT for index in indexes)


def _stands_alone(binary: Binary) -> bool:
    """Whether it needs no library, as only a loader or a static program does."""
    segment = binary.elf.segment(PT_DYNAMIC)
    raw = binary.elf.read_file(segment.offset, segment.file_size) if segment else b""
    return _DT_NEEDED not in memoryview(raw[: len(raw) // 16 * 16]).cast("Q")[::2]


def _is_of_static_libc(binary: Binary, symbol: Symbol) -> bool:
    """Among the program's own functions, libc's has a name that C reserves too, or makes the syscall itself."""
    return (
        symbol.name.startswith("_")
        or _has_alias(binary, symbol, ("_", "__", "__libc_"))
        or _makes_its_syscall(binary, symbol)
        # musl's clone leaves the syscall to a function in assembly.
        or (symbol.name == "clone" and symbol.is_global and bool(binary.named(["__clone"])))
    )


def _has_alias(binary: Binary, symbol: Symbol, prefixes: tuple[str, ...]) -> bool:
    return any(alias.address == symbol.address for alias in binary.named(prefix + symbol.name for prefix in prefixes))


def _makes_its_syscall(binary: Binary, symbol: Symbol) -> bool:
    code = binary.elf.read(symbol.address, min(symbol.size, _LARGEST_WRAPPER))
    instructions = cpu.instructions.decode(code, 0)
    if not any(each.flow == Flow.SYSCALL for each in instructions):
        return False
    number = syscall_numbers.NUMBERS.get("rt_sigprocmask" if symbol.name == "pthread_sigmask" else symbol.name)
    return number is None or any(
        cpu.instructions.effect(code[each.address :], 0).constant == number for each in instructions
    )
