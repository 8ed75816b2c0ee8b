"""Programs of random functions, in four languages, whose arguments and results all have known values."""

from dataclasses import dataclass, field
from itertools import count
from random import Random


@dataclass
class Type:
    """`literal` has a # for each number in a value; `paths` has, for each, the members that lead to it, or None."""

    name: str
    literal: str = "#"
    paths: tuple = ("",)
    is_plain: bool = False


@dataclass
class Function:
    name: str
    parameters: list
    result: Type | None
    # For each label expression, its right answer.
    answers: dict = field(default_factory=dict)
    # Those of them that the function itself reads.
    used: list = field(default_factory=list)

    @property
    def is_plain(self):
        """Whether it has only types whose passing is beyond doubt."""
        return all(kind.is_plain for kind in [*self.parameters, self.result] if kind)


def plain(*names, literal="#", paths=("",)):
    return [Type(name, literal.replace("@", name), paths, True) for name in names]


def odd(name, literal):
    """A type that is only there to displace what follows it."""
    return Type(name, literal.replace("@", name), (None,) * literal.count("#"))


class Language:
    """Writes a program. Each number is added to a zero that no optimiser can see through."""

    prelude = ""
    scalars = oddities = ()

    def __init__(self, seed, size, uses_all=False):
        self.uses_all = uses_all
        self.random, self.declarations, self._names = Random(seed), [], count()
        self.functions = [self._function(f"probed_{index}_") for index in range(size)]
        written = [self._written(function) for function in self.functions]
        # Chance alone may give no function whose passing is beyond doubt.
        self.functions.append(Function("probed_plain_", list(self.scalars), None))
        self.source = self.program([*written, self._written(self.functions[-1])])

    def _function(self, name):
        # A third of them stick to scalars and simple records, so that the later parameters get their turn.
        self._oddness = self.random.choice([0, 0.1, 0.3])
        parameters = [self._type() for _ in range(self.random.choice([2, 3, 4, 6, 9, 13]))]
        return Function(name, parameters, self._type() if self.random.random() < 0.7 else None)

    def _type(self, depth=0):
        roll = self.random.random()
        if roll < self._oddness:
            return self.random.choice(self.oddities)
        if roll < 0.65 or depth > 1:
            return self.random.choice(self.scalars)
        members = [self._type(depth + 1) for _ in range(self.random.choice([1, 2, 2, 2, 3, 4]))]
        name = f"R{next(self._names)}"
        declaration, literal, is_plain = self.record(name, members)
        self.declarations.append(declaration)
        paths = [None if path is None else f".m{at}{path}" for at, each in enumerate(members) for path in each.paths]
        return Type(name, literal, tuple(paths), is_plain and all(member.is_plain for member in members))

    def _written(self, function):
        numbers = iter(self.random.sample(range(2, 127), 125) * 4)

        def value(root, kind):
            text = kind.literal
            for path in kind.paths:
                number = next(numbers)
                text = text.replace("#", f"(zero()+{number})", 1)
                if path is not None:
                    function.answers[root + path] = str(number)
            return text

        arguments = [value(f"p{index}", kind) for index, kind in enumerate(function.parameters)]
        return self.function(function, arguments, function.result and value("retval", function.result))

    def uses(self, function):
        """Some of the values, so that an optimiser drops the others."""
        share = self.random.choice([0.5, 1, 1])
        function.used = [name for name in function.answers if name[0] == "p" and self.random.random() < share]
        return function.used


class C(Language):
    suffix = "c"
    prelude = """
        static volatile long nothing, sink;
        static void *volatile kept;
        #define zero() nothing
        typedef float floats4 __attribute__((vector_size(16)));
        typedef int ints2 __attribute__((vector_size(8)));
        typedef double doubles4 __attribute__((vector_size(32)));
        typedef enum { LOW, HIGH = 200 } Level;
        typedef union { float f; int i; } Mixed;
        typedef union { float f[2]; double d; } Floats;
        typedef struct { char c[3]; } Bytes;
        typedef struct { float f[4]; } Four;
        typedef struct { long words[40]; } Large;
        typedef struct { unsigned a : 7, b : 9; long c : 40; } Bits;
        typedef struct { long a; } __attribute__((aligned(16))) Aligned;
        typedef struct { char a; long b; } __attribute__((packed)) Packed;
        typedef struct { float a; int : 8; } Hidden;
        typedef struct {} Empty;
    """
    scalars = (
        *plain("long", "int", "int", "short", "signed char", "unsigned", "Level", literal="(@)#"),
        *plain("float", "double", literal="(@)#", paths=(None,)),
        Type("Bits", "(Bits){(unsigned)#, (unsigned)#, #}", (".a", ".b", ".c"), True),
    )
    oddities = (
        *(odd(name, "(@)#") for name in ("long double", "__int128", "float _Complex", "double _Complex")),
        odd("long double _Complex", "(@)#"),
        *(odd(name, "(@){1}") for name in ("floats4", "ints2", "doubles4", "Mixed", "Hidden")),
        *(odd(name, "(@){{1}}") for name in ("Floats", "Bytes", "Four", "Large")),
        odd("Empty", "(@){}"),
        Type("Aligned", "(Aligned){#}", (".a",)),
        Type("Packed", "(Packed){1, #}", (".b",)),
    )

    def record(self, name, members):
        body = "".join(f"{member.name} m{index}; " for index, member in enumerate(members))
        values = ", ".join(member.literal for member in members)
        return f"typedef struct {name} {{ {body}}} {name};", f"({name}){{{values}}}", True

    def function(self, function, arguments, result):
        parameters, body = [], [f"sink = {name};" for name in self.uses(function)]
        for index, kind in enumerate(function.parameters):
            roll = 1 if self.uses_all else self.random.random()
            is_register = roll < 0.2 and self.suffix == "c"
            parameters.append(f"{'register ' * is_register}{kind.name} p{index}")
            body += [f"kept = &p{index};"] * (roll > 0.8)
        storage, returned = self.random.choice(["", "", "static"]), function.result.name if result else "void"
        head = f"{storage} __attribute__((noinline)) {returned} {function.name}({', '.join(parameters)})"
        call = f"{function.name}({', '.join(arguments)});"
        return (
            f"{head} {{ {' '.join(body)} sink = 0; return {result or ''}; }}",
            f"{{ {returned} r = {call} kept = &r; sink = *(volatile char *)kept; }}" if result else call,
        )

    def program(self, written):
        definitions, calls = zip(*written, strict=True)
        return "\n".join([self.prelude, *self.declarations, *definitions, "int main(void) {", *calls, "return 0; }"])


class Cxx(C):
    suffix = "cc"
    prelude = f"""{C.prelude}
        struct Owner {{ long a; ~Owner() {{ sink = 1; }} }};
        struct Copied {{ long a; Copied(long a) : a(a) {{}} Copied(const Copied &other) : a(other.a) {{}} }};
        struct Defaulted {{ long a; Defaulted(long a) : a(a) {{}} Defaulted(const Defaulted &) = default;
                            ~Defaulted() = default; long get() {{ return a; }} }};
        struct Virtual {{ long a; Virtual(long a) : a(a) {{}} virtual void method() {{}} }};
        struct Moved {{ long a; Moved(long a) : a(a) {{}} Moved(Moved &&) = default; }};
        struct Base {{ int a, b; }};
        struct Derived : Empty, Base {{ int a; }};
        template <class T> struct Box {{ T a; Box(T a) : a(a) {{}} Box(Box &&other) : a(other.a) {{}} }};
        typedef void (Virtual::*Method)();
        typedef int Base::*Member;
        typedef decltype(nullptr) Null;
    """
    oddities = (
        *C.oddities,
        *plain("Defaulted", "Moved", literal="@{#}", paths=(".a",)) * 2,
        *[Type(name, name + "{#}", (".a",)) for name in ("Owner", "Copied", "Virtual", "Box<long>")] * 2,
        Type("Derived", "Derived{{}, {(int)#, (int)#}, (int)#}", (None, ".b", ".a")),
        odd("Method", "&Virtual::method"),
        odd("Member", "&Base::b"),
        odd("Null", "nullptr"),
    )


class Rust(Language):
    suffix = "rs"
    prelude = """
        static NOTHING: i64 = 0;
        static mut SINK: i64 = 0;
        fn zero() -> i64 { unsafe { std::ptr::read_volatile(&NOTHING) } }
        fn sink(value: i64) { unsafe { std::ptr::write_volatile(std::ptr::addr_of_mut!(SINK), value) } }
        enum Choice { A(u32), B(u16, u16), C }
    """
    scalars = (
        *plain("i64", "u32", "i32", "u16", "i8", "usize", literal="(# as @)"),
        *plain("f32", "f64", literal="(# as @)", paths=(None,)),
        Type("&'static str", '&"0123456789"[(# % 2) as usize..]', (None,), True),
    )
    oddities = (
        odd("()", "()"),
        odd("u128", "(# as u128)"),
        odd("String", "#.to_string()"),
        odd("Option<u32>", "Some(# as u32)"),
        odd("Option<Box<i64>>", "Some(Box::new(#))"),
        odd("Option<f64>", "Some(# as f64)"),
        odd("Option<&'static str>", 'Some("text")'),
        odd("Result<u32, u8>", "Ok(# as u32)"),
        odd("std::io::Result<usize>", "Ok(# as usize)"),
        odd("std::io::Result<u32>", "Ok(# as u32)"),
        odd("std::io::Result<()>", "Ok(())"),
        odd("Box<dyn Send>", "Box::new(#)"),
        odd("Choice", "Choice::A(# as u32)"),
        odd("[u8; 3]", "[# as u8; 3]"),
        odd("[u64; 2]", "[# as u64; 2]"),
        Type("(u32, u8)", "(# as u32, # as u8)", (".__0", ".__1")),
        Type("(f64, i64)", "(# as f64, #)", (None, ".__1")),
    )

    def record(self, name, members):
        body = "".join(f"m{index}: {member.name}, " for index, member in enumerate(members))
        values = ", ".join(f"m{index}: {member.literal}" for index, member in enumerate(members))
        layout = self.random.choice(["", "", "#[repr(C)] "])
        return f"{layout}struct {name} {{ {body}}}", f"{name} {{ {values} }}", False

    def function(self, function, arguments, result):
        parameters = ", ".join(f"p{index}: {kind.name}" for index, kind in enumerate(function.parameters))
        body = " ".join(f"sink({name.replace('__', '')} as i64);" for name in self.uses(function))
        foreign = 'extern "C"' * (self.random.random() < 0.4 and not self._has_native_types(function))
        head = (
            f"#[inline(never)] {foreign} fn {function.name}({parameters}) -> {function.result.name if result else '()'}"
        )
        call = f"std::hint::black_box({function.name}({', '.join(arguments)}));"
        return f"{head} {{ {body} sink(0); {result or ''} }}", call

    def _has_native_types(self, function):
        return any(
            kind.name[0] in "(&OBs" or "Result" in kind.name for kind in [*function.parameters, function.result] if kind
        )

    def program(self, written):
        definitions, calls = zip(*written, strict=True)
        return "\n".join([self.prelude, *self.declarations, *definitions, "fn main() {", *calls, "}"])


class Go(Language):
    suffix = "go"
    prelude = """package main
        import "runtime"
        var nothing, sink int64
        var kept interface{}
        func zero() int64 { return nothing }
        func init() { runtime.LockOSThread() }
    """
    scalars = (
        *plain("int", "int64", "int32", "uint16", "int8", literal="@#"),
        *plain("float32", "float64", literal="@#", paths=(None,)),
        *plain("string", literal='"text"', paths=()),
    )
    oddities = (
        *plain("complex64", "complex128", literal="1i", paths=()),
        *plain("[]byte", "error", "interface{}", "func()", "map[int]int", "chan int", literal="nil", paths=()),
        *plain("struct{}", "[0]int64", "[1]int32", "[1]string", "[2]int8", "[3]float64", literal="@{}", paths=()),
    )

    def record(self, name, members):
        body = "".join(f"m{index} {member.name}; " for index, member in enumerate(members))
        return f"type {name} struct {{ {body}}}", f"{name}{{{', '.join(each.literal for each in members)}}}", True

    def function(self, function, arguments, result):
        parameters = [f"p{index} {kind.name}" for index, kind in enumerate(function.parameters)]
        roll, receiver, types, callee = self.random.random(), "", "", function.name
        if roll < 0.2:
            # Older compilers do not describe a parameter that has no name.
            parameters.insert(0, "_ string"), arguments.insert(0, '""')
            function.parameters.append(odd("string", ""))
        elif roll < 0.4:
            types, callee = "[T any]", f"{function.name}[int]"
        elif roll < 0.6:
            self.declarations.append(f"type Of{function.name}[T any] struct {{ value T }}")
            receiver, callee = f"(of *Of{function.name}[T])", f"new(Of{function.name}[int]).{function.name}"
        form = self.random.choice(["(%s, error)", "(r %s, e error)", "(_ %s, e error)"])
        returned = form % function.result.name if result else ""
        head = f"func {receiver} {function.name}{types}({', '.join(parameters)}) {returned}"
        body = "".join(f"sink += int64({name}); " for name in self.uses(function))
        call = f"{callee}({', '.join(arguments)})"
        ending = f"return {result}, nil" if result else ""
        return f"//go:noinline\n{head} {{ {body}sink++; {ending} }}", f"kept, _ = {call}" if result else call

    def program(self, written):
        definitions, calls = zip(*written, strict=True)
        return "\n".join([self.prelude, *self.declarations, *definitions, "func main() {", *calls, "}"])
