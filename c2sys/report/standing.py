"""Whose code a frame is: the program's own, a standard library's, or that of the machinery under both."""

import enum
import os
import re
from functools import lru_cache

from c2sys.arch import syscall_numbers

PYTHON = "py:"

_RUNTIME_MODULE = re.compile(
    r"""ld-|libstd-
    | lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|c\+\+|c\+\+abi|[altm]san|ubsan|jvm|jli|jimage|jemalloc)(\.so|-[0-9])
    """,
    re.VERBOSE,
)
# What a static C library, C++, Rust and Go put into the program itself.
_RUNTIME_NAME = re.compile(
    r"""__|_(IO|dl|int|nl)_|_start(_c)?$|start_thread$|libc_start_|clone3?$|_Fork$|x?_cgo_
    | (f|v|vf|d|vd)?printf$|f?puts$|f?putc(har)?$|f?getc(har)?$|f(open|close|read|write|flush|gets|seek|tell)(64)?$
    | (m|c|re|sysm)alloc$|free$|s?brk$|(open|read|close)dir(64)?$|new_do_write$|u?sleep$|syscall$|pthread_|call_init$
    | <?&?(mut\ )?(std|core|alloc)::
    | (runtime|syscall|internal|os|io|net|bufio|time|sync|vendor|golang\.org/x/sys)[./]
    """,
    re.VERBOSE,
)
_GO_LIBRARY = re.compile(r"(net|os)/|(fmt|log|path|encoding|crypto)[./]")
_CYTHON_FUNCTION = re.compile(r"__pyx_(pw|pf|f|gb)_")
_PYTHON_BINARY = re.compile(r".*/((lib|platform-)?python[^/]*|lib-dynload/[^/]+)$")
_PYTHON_LIBRARY = re.compile(r"<frozen |.*/lib(64)?/python3\.?\d+(\.zip)?/(?!(site|dist)-packages/)")
_PYTHON_MACHINERY = re.compile(r"py:(importlib|runpy|site|sitecustomize|zipimport|encodings|threading)\.")
# As node and Java name the code that they make.
_GENERATED = re.compile(r"(JS|LazyCompile|Eval|Script):|\S+ [\w$./]+\.[\w$<>]+\(")
_GENERATED_LIBRARY = re.compile(r"\w+:.* node:|\S+ (javax?|jdk|sun|com\.sun)\.")


class Standing(enum.Enum):
    """Says how much a frame means to the people who wrote the program."""

    OWN = enum.auto()
    # They know its name, so it explains a stack that has none of their own frames.
    LIBRARY = enum.auto()
    RUNTIME = enum.auto()


@lru_cache(maxsize=20_000)
def standing(name: str, module: str | None) -> Standing:
    """Judge a frame by its name and its file. What a JIT has made, and what cannot be traced, has no file."""
    if module is None:
        if not _GENERATED.match(name):
            return Standing.RUNTIME
        return Standing.LIBRARY if _GENERATED_LIBRARY.match(name) else Standing.OWN
    if not name.startswith(PYTHON):
        return _of_native(name, module)
    if _PYTHON_MACHINERY.match(name):
        return Standing.RUNTIME
    return Standing.LIBRARY if _PYTHON_LIBRARY.match(module) else Standing.OWN


def _of_native(name: str, module: str) -> Standing:
    if _CYTHON_FUNCTION.match(name):
        return Standing.OWN
    if _GO_LIBRARY.match(name):
        return Standing.LIBRARY
    is_wrapper = name.removesuffix("64") in syscall_numbers.ALL_NAMES or name in syscall_numbers.ALL_NAMES
    if is_wrapper or is_runtime_library(module) or _PYTHON_BINARY.match(module):
        return Standing.RUNTIME
    return Standing.RUNTIME if _RUNTIME_NAME.match(name) and not is_unnamed(name) else Standing.OWN


def is_runtime_library(module: str) -> bool:
    return bool(_RUNTIME_MODULE.match(os.path.basename(module)))


def is_unnamed(name: str) -> bool:
    return "+0x" in name


def takes_a_lock(name: str) -> bool:
    """Say whether a function has the word "lock" in its name, as LockAcquire and pthread_mutex_lock do."""
    return bool(
        re.search(r"(?<![a-zA-Z])(rd|wr|f)?lock(?![a-z])|(?<!Un)Lock(?![a-z]|Support)", name.partition(" /")[0])
    )
