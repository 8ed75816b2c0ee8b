"""From a symbol to the name that a programmer calls it by, and the other ways in which source code spells that."""

import re

from c2sys.symbols.tables import Kind, Symbol

_CLONE = re.compile(
    r"(\.(?:(?:part|isra|constprop|llvm|lto_priv|clone|specialized|__uniq|cold)\.[0-9]+"
    r"|cold|cfi|cfi_jt|localalias|argprom|argelim|[0-9]+"
    r"|actor|resume|destroy|cleanup|noalloc|__await_suspend_wrapper_\w+))+$"
)
# g++ gives the parts of a coroutine one parameter, whose type is named after the coroutine's own symbol.
_COROUTINE_FRAME = re.compile(r"(?=([0-9]+)(_Z.*\.Frame)$)")
_OPERATOR = re.compile(r"\boperator\s*(\(\)|\[\]|<=>|<<=?|>>=?|->\*?|[<>]=?)")
_NOISE = re.compile(r"\[abi:[^\]]*\]|\(anonymous namespace\)::|::h[0-9a-f]{16}$")
_QUALIFIERS = re.compile(r"(\s*(const|volatile|&))+$")
_INHERENT = re.compile(r"^<([\w:]+)>")
_TRAIT = re.compile(r"^<(.+?) as .+>::")
_FOREIGN_IMPL = re.compile(r"^[\w:]+::<impl (?:(.+?) for )?(.+?)>::")
_NUMBERED_CLOSURE = re.compile(r"\{closure#([0-9]+)\}")
_INLINE_NAMESPACE = re.compile(r"\b(__cxx11|__1|__ndk1|_V2|lts_[0-9_]+)::")
_GO_RECEIVER = re.compile(r"\(\*(\w+)\)(.*)")
_GO_VERSION = re.compile(r"[./]v[0-9]+$")


def split_clone(symbol: Symbol) -> tuple[str, str]:
    """The name of the source function, and the suffix that the compiler gave this copy."""
    if symbol.kind is Kind.GO_FUNCTION:
        return symbol.name.removesuffix(".abi0"), ""
    match = _CLONE.search(symbol.name) if "." in symbol.name else None
    return (_without_frame(symbol.name[: match.start()]), match[0]) if match else (symbol.name, "")


def _without_frame(name: str) -> str:
    types = _COROUTINE_FRAME.findall(name) if name.endswith(".Frame") else []
    return next((each.removesuffix(".Frame") for length, each in types if length == str(len(each))), name)


def is_cold(symbol: Symbol) -> bool:
    """Whether it is the rarely run part of a function, which is reached by a jump."""
    return ".cold" in split_clone(symbol)[1]


def is_reshaped(symbol: Symbol) -> bool:
    """Whether it is a clone whose arguments the compiler may have dropped, split or moved."""
    return any(word in split_clone(symbol)[1] for word in ("isra", "constprop", "part", "arg"))


def may_lack_result(symbol: Symbol) -> bool:
    """Whether it is a clone that may not compute its result, since no caller uses that."""
    return any(word in split_clone(symbol)[1] for word in ("isra", "part", "retelim"))


def is_mangled(symbol: Symbol) -> bool:
    return symbol.name.startswith(("_Z", "_R"))


def is_rust(symbol: Symbol) -> bool:
    return bool(re.match(r"_R[A-Z]|_ZN.*17h[0-9a-f]{16}E", symbol.name))


def demangle(name: str, parameters: bool = False) -> str:
    if not name.startswith(("_Z", "_R")):
        return name
    import multi_demangle  # Here, for start-up time.

    options = multi_demangle.DemangleOptions(return_type=False, parameters=parameters)
    return str(multi_demangle.demangle_symbol(name, options))


def prepare_demangling() -> None:
    """Load the demangler and compile the expressions that shorten its names."""
    shorten(demangle("_ZN1aIiE1bEv"))


def full_name(symbol: Symbol) -> str:
    """A function's name with its parameters and generic arguments."""
    return demangle(split_clone(symbol)[0], parameters=True)


def short_name(symbol: Symbol) -> str:
    """A function's name without the parts that may be left out, so that it is the same in every build."""
    name = split_clone(symbol)[0]
    if symbol.kind is Kind.GO_FUNCTION:
        return without_brackets(name, "[", "]") if "[" in name else name
    return shorten(demangle(name)) if name.startswith(("_Z", "_R")) else name


def shorten(name: str) -> str:
    name = without_brackets(without_noise(name), "<", ">")
    return _INHERENT.sub(r"\1", split_parameters(name)[0]).strip()


def without_noise(name: str) -> str:
    return _NOISE.sub("", name)


def split_parameters(name: str) -> tuple[str, str]:
    """Split `f(int) const` into `f` and `(int) const`."""
    bare = _QUALIFIERS.sub("", name) if ")" in name else name
    if not bare.endswith(")") or bare.endswith("operator()"):
        return (bare, "") if bare.endswith(")") else (name, "")
    depth = 0
    for index in reversed(range(len(bare))):
        depth += (bare[index] == ")") - (bare[index] == "(")
        if not depth:
            return name[:index], name[index:]
    return name, ""


def without_brackets(name: str, opening: str, closing: str) -> str:
    """Drop generic arguments. Rust's `<Type as Trait>` and `<impl ...>`, and C++'s operators, stay."""
    if opening not in name:
        return name
    kept: list[str] = []
    is_dropped: list[bool] = []
    for token in re.findall(rf"{_OPERATOR.pattern.replace('(', '(?:', 1)}|->|::<(?!impl )|\w+|.", name):
        if token in (opening, "::" + opening):
            is_dropped.append(
                token != opening
                or (bool(kept) and kept[-1] not in ":<& ")
                or (len(kept) > 1 and kept[-2].startswith("operator"))
            )
        if not any(is_dropped):
            kept.append(token)
        if token == closing and is_dropped:
            is_dropped.pop()
    return "".join(kept)


def native_spellings(short: str) -> set[str]:
    """The spellings of a C++ or Rust name. Rust's two manglings each accept the other's names, as far as they can."""
    found = {short, _INLINE_NAMESPACE.sub("", short)}
    if "<" in short:
        # The legacy mangling puts a method in the module of its impl block, if that is not its type's.
        if impl := _FOREIGN_IMPL.match(short):
            owner = f"<{impl[2]} as {impl[1]}>" if impl[1] else impl[2]
            found.add(f"{owner}::{short[impl.end() :]}")
        found |= {_TRAIT.sub(r"\1::", name) for name in found}
    return found | set(map(without_closure_numbers, found)) if "#" in short else found


def without_closure_numbers(name: str) -> str:
    """Spell closures as Rust's legacy mangling does, which unlike v0 does not number them."""
    return _NUMBERED_CLOSURE.sub("{{closure}}", name)


def closure_numbers(name: str) -> list[int]:
    return [int(number) for number in _NUMBERED_CLOSURE.findall(name)]


def go_spellings(short: str, main_package: str | None) -> set[str]:
    """The spellings of a Go name. `main_package` is the import path under which a plugin has its package main."""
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
    """List each tail of the import path, and the name that convention gives its package: `yaml` for `go-yaml.v3`."""
    path = _unescaped(escaped)
    tails = {each.split("/", cut)[-1] for each in (escaped, path) for cut in range(each.count("/") + 1)}
    name = _GO_VERSION.sub("", path).rpartition("/")[2]
    return tails | {name, re.sub(r"^go[-.]|[-.]go$", "", name)}
