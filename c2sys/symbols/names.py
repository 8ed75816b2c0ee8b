"""From a symbol to the name that a programmer calls it by."""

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
    """With its parameters and generic arguments."""
    return demangle(split_clone(symbol)[0], parameters=True)


def short_name(symbol: Symbol) -> str:
    """Without the parts that may be left out, so that it is the same in every build."""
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
    """`f(int) const` is `f` and `(int) const`."""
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
