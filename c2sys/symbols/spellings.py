"""The ways in which source code spells a function, where its symbol has another."""

import re

_TRAIT = re.compile(r"^<(.+?) as .+>::")
_FOREIGN_IMPL = re.compile(r"^[\w:]+::<impl (?:(.+?) for )?(.+?)>::")
_NUMBERED_CLOSURE = re.compile(r"\{closure#([0-9]+)\}")
_INLINE_NAMESPACE = re.compile(r"\b(__cxx11|__1|__ndk1|_V2|lts_[0-9_]+)::")
_GO_RECEIVER = re.compile(r"\(\*(\w+)\)(.*)")
_GO_VERSION = re.compile(r"[./]v[0-9]+$")


def native_spellings(short: str) -> set[str]:
    """Those of a C++ or Rust name. Rust's two manglings each accept the names of the other, as far as they can."""
    found = {short, _INLINE_NAMESPACE.sub("", short)}
    if "<" in short:
        # The legacy mangling puts a method in the module of its impl block, if that is not its type's.
        if impl := _FOREIGN_IMPL.match(short):
            owner = f"<{impl[2]} as {impl[1]}>" if impl[1] else impl[2]
            found.add(f"{owner}::{short[impl.end() :]}")
        found |= {_TRAIT.sub(r"\1::", name) for name in found}
    return found | set(map(without_closure_numbers, found)) if "#" in short else found


def without_closure_numbers(name: str) -> str:
    """Rust's v0 mangling numbers the closures of a function, and the legacy one does not."""
    return _NUMBERED_CLOSURE.sub("{{closure}}", name)


def closure_numbers(name: str) -> list[int]:
    return [int(number) for number in _NUMBERED_CLOSURE.findall(name)]


def go_spellings(short: str, main_package: str | None) -> set[str]:
    """Those of a Go name. `main_package` is the import path under which a plugin has its package main."""
    # The path's last element has its dots escaped, so the first dot after the last slash ends the path.
    folder, slash, rest = short.rpartition("/")
    last, _, member = rest.partition(".")
    path = folder + slash + last
    packages = _package_spellings(path)
    if main_package in (path, _unescaped(path)) or path.startswith("plugin/unnamed-"):
        packages.add("main")
    forms = [("", member)]
    if method := _GO_RECEIVER.fullmatch(member):
        forms += [("", method[1] + method[2]), ("(*", f"{method[1]}){method[2]}")]
    return {f"{opening}{package}.{tail}" for package in packages for opening, tail in forms}


def _unescaped(path: str) -> str:
    from urllib.parse import unquote  # Here, for start-up time.

    return unquote(path)


def _package_spellings(escaped: str) -> set[str]:
    """Each tail of the import path, and the name that convention gives its package: `yaml` for `go-yaml.v3`."""
    path = _unescaped(escaped)
    tails = {each.split("/", cut)[-1] for each in (escaped, path) for cut in range(each.count("/") + 1)}
    name = _GO_VERSION.sub("", path).rpartition("/")[2]
    return tails | {name, re.sub(r"^go[-.]|[-.]go$", "", name)}
