"""Writing a kernel in Python, and having LLVM compile it for this processor.

A kernel is a Python function that is run once. Its arithmetic on `Whole` and `Vector` values, and its loops over
`Assembler.range`, write down instructions instead of doing them.
"""

import copy
import functools
import os
import struct
import threading
from collections.abc import Callable, Iterator
from typing import Concatenate, NamedTuple, ParamSpec

import llvmlite
import llvmlite.binding as llvm

from goalrl.fused.trace import CompilerError

Static = ParamSpec("Static")
_FEATURES = llvm.get_host_cpu_features()
WIDTH = 16 if _FEATURES.get("avx512f") else 8 if _FEATURES.get("avx") else 4
"""Floats in a vector."""
REGISTERS = 32 if WIDTH == 16 or _FEATURES.get("neon") else 16
HAS_FAST_BFLOAT16 = bool(_FEATURES.get("avx512bf16")) and llvm.get_host_cpu_name().startswith("znver")
"""Whether `Vector.plus_pairs` is faster than two multiplications. Intel's processors have it too, but not as fast."""
FLOATS, _INTEGERS, _FLAGS, _POINTERS = (f"<{WIDTH} x {kind}>" for kind in ("float", "i32", "i1", "ptr"))
_HALVES = f"<{2 * WIDTH} x bfloat>"
_COUNTING = "<" + ", ".join(f"i32 {lane}" for lane in range(WIDTH)) + ">"
_compiling = threading.RLock()
if hasattr(os, "register_at_fork"):  # A child must not inherit LLVM in the middle of its work.
    os.register_at_fork(
        before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release
    )


class Whole:
    """A 64-bit whole number: a size, a stride in bytes, an index or an address."""

    def __init__(self, code: "Assembler", name: str) -> None:
        self.code, self.name = code, name

    def __str__(self) -> str:
        return self.name

    def __add__(self, other: "Index") -> "Whole":
        return self.code.whole(f"add i64 {self}, {other}")

    def __sub__(self, other: "Index") -> "Whole":
        return self.code.whole(f"sub i64 {self}, {other}")

    def __mul__(self, other: "Index") -> "Whole":
        return self.code.whole(f"mul i64 {self}, {other}")

    def __floordiv__(self, other: "Index") -> "Whole":
        return self.code.whole(f"udiv i64 {self}, {other}")

    def __mod__(self, other: "Index") -> "Whole":
        return self.code.whole(f"urem i64 {self}, {other}")

    def at_most(self, other: "Index") -> "Whole":
        return self.code.whole(self.code.call("i64", "llvm.smin.i64", f"i64 {self}", f"i64 {other}"))

    def as_vector(self) -> "Vector":
        return self.code.spread(self.code.emit(f"sitofp i64 {self} to float"))


Index = Whole | int
Mask = str | None
"""The lanes of a vector that lie inside an array, or None for all."""


def _arithmetic(operation: str, reflected: bool = False) -> Callable[["Vector", "Vector | float"], "Vector"]:
    def method(self: "Vector", other: "Vector | float") -> "Vector":
        pair = (self.code.floats(other), self) if reflected else (self, self.code.floats(other))
        return self.code.vector(f"{operation} contract {FLOATS} {pair[0]}, {pair[1]}")

    return method


class Vector:
    """`WIDTH` floats. A comparison gives the flags that `select` takes."""

    def __init__(self, code: "Assembler", name: str) -> None:
        self.code, self.name = code, name

    def __str__(self) -> str:
        return self.name

    __add__ = __radd__ = _arithmetic("fadd")
    __mul__ = __rmul__ = _arithmetic("fmul")
    __sub__, __rsub__ = _arithmetic("fsub"), _arithmetic("fsub", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv"), _arithmetic("fdiv", reflected=True)

    def __neg__(self) -> "Vector":
        return self.code.vector(f"fneg {FLOATS} {self}")

    def __lt__(self, other: "Vector | float") -> "Flags":
        return self._compare("olt", other)

    def __le__(self, other: "Vector | float") -> "Flags":
        return self._compare("ole", other)

    def __gt__(self, other: "Vector | float") -> "Flags":
        return self._compare("ogt", other)

    def __ge__(self, other: "Vector | float") -> "Flags":
        return self._compare("oge", other)

    def equals(self, other: "Vector | float") -> "Flags":
        return self._compare("oeq", other)

    def apply(self, intrinsic: str, *others: "Vector") -> "Vector":
        """One of LLVM's functions, such as `sqrt`, `fabs` or `log`."""
        arguments = (f"{FLOATS} {vector}" for vector in (self, *others))
        return self.code.vector(self.code.call(FLOATS, f"llvm.{intrinsic}.v{WIDTH}f32", *arguments))

    def power_of_two(self) -> "Vector":
        """For whole numbers from -127, which gives zero, to 128, which gives infinity."""
        exponent = self.code.emit(f"fptosi {FLOATS} {self + 127} to {_INTEGERS}")
        bits = self.code.emit(f"shl {_INTEGERS} {exponent}, splat (i32 23)")
        return self.code.vector(f"bitcast {_INTEGERS} {bits} to {FLOATS}")

    def paired_with(self, other: "Vector") -> "Vector":
        """In each lane, the bits of both numbers, rounded to bfloat16."""
        code, convert = self.code, f"llvm.x86.avx512bf16.cvtne2ps2bf16.{32 * WIDTH}"
        both = code.emit(code.call(_HALVES, convert, f"{FLOATS} {self}", f"{FLOATS} {other}"))
        picks = ", ".join(f"i32 {lane // 2 + lane % 2 * WIDTH}" for lane in range(2 * WIDTH))
        pairs = code.emit(f"shufflevector {_HALVES} {both}, {_HALVES} poison, <{2 * WIDTH} x i32> <{picks}>")
        return code.vector(f"bitcast {_HALVES} {pairs} to {FLOATS}")

    def plus_pairs(self, first: "Vector", second: "Vector") -> "Vector":
        """With the two products of each lane's pairs of bfloat16 added."""
        code, add = self.code, f"llvm.x86.avx512bf16.dpbf16ps.{32 * WIDTH}"
        pairs = (f"{_HALVES} {code.emit(f'bitcast {FLOATS} {each} to {_HALVES}')}" for each in (first, second))
        return code.vector(code.call(FLOATS, add, f"{FLOATS} {self}", *pairs))

    def first_as_whole(self) -> Whole:
        return self.code.whole(f"fptosi float {self.code.emit(f'extractelement {FLOATS} {self}, i32 0')} to i64")

    def shuffle(self, other: "Vector", lanes: list[int]) -> "Vector":
        """Picks from these lanes followed by the other's."""
        picks = ", ".join(f"i32 {lane}" for lane in lanes)
        return self.code.vector(f"shufflevector {FLOATS} {self}, {FLOATS} {other}, {_INTEGERS} <{picks}>")

    def fold(self, combine: Callable[["Vector", "Vector"], "Vector"]) -> "Vector":
        """All lanes combined, in every lane."""
        result = self
        for bit in range(WIDTH.bit_length() - 1):
            result = combine(result, result.shuffle(result, [lane ^ (1 << bit) for lane in range(WIDTH)]))
        return result

    def _compare(self, relation: str, other: "Vector | float") -> "Flags":
        return Flags(self.code, self.code.emit(f"fcmp {relation} {FLOATS} {self}, {self.code.floats(other)}"))


class Flags(NamedTuple):
    code: "Assembler"
    name: str


def select(flags: Flags, chosen: Vector | float, other: Vector | float) -> Vector:
    code = flags.code
    return code.vector(f"select {_FLAGS} {flags.name}, {FLOATS} {code.floats(chosen)}, {FLOATS} {code.floats(other)}")


class Cell:
    """A vector that a loop may change."""

    def __init__(self, code: "Assembler", value: Vector | float) -> None:
        self._code, self._place = code, code.reserve(FLOATS)
        self.value = code.floats(value)

    @property
    def value(self) -> Vector:
        return self._code.vector(f"load {FLOATS}, ptr {self._place}")

    @value.setter
    def value(self, vector: Vector) -> None:
        self._code.do(f"store {FLOATS} {vector}, ptr {self._place}")


class Array:
    """An operand. `step` is how its last axis lies: 1 for side by side, 0 for repeated, and None for any stride."""

    def __init__(self, code: "Assembler", rank: int, step: int | None) -> None:
        self._code, self._step = code, step
        self._start = code.argument("ptr").name
        self.shape = [code.argument() for _ in range(rank)]
        self._strides = [code.argument() for _ in range(rank)]

    def one(self, *index: Index) -> Vector:
        """One float, in every lane."""
        return self._code.spread(self._code.emit(f"load float, ptr {self._address(index)}"))

    def whole(self, *index: Index) -> Whole:
        """An entry whose bits are those of a whole number."""
        return self._code.whole(f"sext i32 {self._code.emit(f'load i32, ptr {self._address(index)}')} to i64")

    def onwards(self, *index: Index) -> "Array":
        """The last axis, from this entry on."""
        rest = copy.copy(self)
        rest._start, rest._strides, rest.shape = self._address(index), self._strides[-1:], [self.shape[-1] - index[-1]]
        return rest

    def prefetch(self, *index: Index) -> None:
        """Start bringing an entry into the cache. It may lie outside the array."""
        address = f"ptr {self._address(index)}"
        self._code.do(self._code.call("void", "llvm.prefetch.p0", address, "i32 0", "i32 2", "i32 1"))

    def put_one(self, value: Vector, *index: Index) -> None:
        first = self._code.emit(f"extractelement {FLOATS} {value}, i32 0")
        self._code.do(f"store float {first}, ptr {self._address(index)}")

    def get(self, *index: Index, mask: Mask = None, beyond: float = 0.0) -> Vector:
        """A vector along the last axis. Lanes outside the mask hold `beyond`."""
        code = self._code
        if self._step == 0:
            return self.one(*index)
        if self._step == 1 and mask is None:
            return code.vector(f"load {FLOATS}, ptr {self._address(index)}, align 4")
        name, *arguments = self._masked("load", "gather", index, mask)
        return code.vector(code.call(FLOATS, name, *arguments, f"{FLOATS} {code.floats(beyond)}"))

    def put(self, value: Vector, *index: Index, mask: Mask = None) -> None:
        if self._step == 1 and mask is None:
            self._code.do(f"store {FLOATS} {value}, ptr {self._address(index)}, align 4")
        else:
            name, *arguments = self._masked("store", "scatter", index, mask)
            self._code.do(self._code.call("void", name, f"{FLOATS} {value}", *arguments))

    def _masked(self, in_order: str, strided: str, index: tuple[Index, ...], mask: Mask) -> tuple[str, ...]:
        code, start, rest = self._code, self._address(index), ("i32 4", f"{_FLAGS} {mask or 'splat (i1 true)'}")
        if self._step == 1:
            return f"llvm.masked.{in_order}.v{WIDTH}f32.p0", f"ptr {start}", *rest
        offsets = code.emit(f"mul {_INTEGERS} {code.spread_whole(self._strides[-1])}, {_COUNTING}")
        places = code.emit(f"getelementptr i8, ptr {start}, {_INTEGERS} {offsets}")
        return f"llvm.masked.{strided}.v{WIDTH}f32.v{WIDTH}p0", f"{_POINTERS} {places}", *rest

    def _address(self, index: tuple[Index, ...]) -> str:
        strides = [*self._strides[:-1], self._strides[-1] if self._step is None else 4 * self._step]
        address = self._start
        for position, stride in zip(index, strides, strict=True):
            offset = self._code.emit(f"mul i64 {position}, {stride}")
            address = self._code.emit(f"getelementptr i8, ptr {address}, i64 {offset}")
        return address


class Assembler:
    """The body of a function of one pointer, to its arguments. Each array is an address, a shape and strides."""

    def __init__(self) -> None:
        self._opening: list[str] = []
        self._lines: list[str] = []
        self._declarations: set[str] = set()
        self._names = self._arguments = 0

    def argument(self, kind: str = "i64") -> Whole:
        self._arguments += 1
        return self.whole(f"load {kind}, ptr {self.emit(f'getelementptr i64, ptr %in, i64 {self._arguments - 1}')}")

    def array(self, rank: int, step: int | None = 1) -> Array:
        return Array(self, rank, step)

    def range(self, start: Index, stop: Index | Callable[[], Whole], step: Index = 1) -> Iterator[Whole]:
        """A loop, whose body is written once. A function in the place of `stop` reads that anew for each round."""
        counter, test, body, end = self.reserve("i64"), self._name(), self._name(), self._name()
        self.do(f"store i64 {start}, ptr {counter}", f"br label {test}", f"{test[1:]}:")
        index, bound = self.whole(f"load i64, ptr {counter}"), stop() if callable(stop) else stop
        self.do(f"br i1 {self.emit(f'icmp slt i64 {index}, {bound}')}, label {body}, label {end}", f"{body[1:]}:")
        yield index
        self.do(f"store i64 {index + step}, ptr {counter}", f"br label {test}", f"{end[1:]}:")

    def until(self, read: Callable[[], Whole], least: Index) -> Iterator[None]:
        """A loop that ends when what is read has reached `least`."""
        test = self._name()
        self.do(f"br label {test}", f"{test[1:]}:")
        for _ in self.only_if(read(), "slt", least):
            yield
            self.do(f"br label {test}", f"{self._name()[1:]}:")

    def only_if(self, left: Index, relation: str, right: Index) -> Iterator[None]:
        """A loop of one round or none."""
        body, end = self._name(), self._name()
        self.do(f"br i1 {self.emit(f'icmp {relation} i64 {left}, {right}')}, label {body}, label {end}", f"{body[1:]}:")
        yield
        self.do(f"br label {end}", f"{end[1:]}:")

    def vectors(self, length: Whole) -> Iterator[tuple[Whole, Mask]]:
        """A loop over an axis, whose body is written twice: for whole vectors, and for the rest."""
        rest = length % WIDTH
        stop = length - rest
        for start in self.range(0, stop, WIDTH):
            yield start, None
        for _ in self.only_if(rest, "ne", 0):
            yield stop, self.first_lanes(rest)

    def first_lanes(self, count: Whole) -> str:
        return self.emit(f"icmp slt {_INTEGERS} {_COUNTING}, {self.spread_whole(count)}")

    def floats(self, value: Vector | float) -> Vector:
        if isinstance(value, Vector):
            return value
        (rounded,) = struct.unpack("f", struct.pack("f", value))
        return Vector(self, f"splat (float 0x{struct.pack('>d', rounded).hex()})")

    def spread(self, scalar: str, kind: str = "float") -> Vector:
        vector = f"<{WIDTH} x {kind}>"
        first = self.emit(f"insertelement {vector} poison, {kind} {scalar}, i32 0")
        return self.vector(f"shufflevector {vector} {first}, {vector} poison, {_INTEGERS} zeroinitializer")

    def spread_whole(self, value: Whole) -> str:
        return self.spread(self.emit(f"trunc i64 {value} to i32"), "i32").name

    def call(self, result: str, function: str, *arguments: str) -> str:
        """The text of a call. Each argument starts with its type."""
        kinds = [each[: each.index(">") + 1] if each[0] == "<" else each.partition(" ")[0] for each in arguments]
        self._declarations.add(f"declare {result} @{function}({', '.join(kinds)})")
        return f"call {result} @{function}({', '.join(arguments)})"

    def reserve(self, kind: str) -> str:
        self._opening.append(f"{(name := self._name())} = alloca {kind}")
        return name

    def do(self, *lines: str) -> None:
        self._lines += lines

    def emit(self, expression: str) -> str:
        self.do(f"{(name := self._name())} = {expression}")
        return name

    def whole(self, expression: str) -> Whole:
        return Whole(self, self.emit(expression))

    def vector(self, expression: str) -> Vector:
        return Vector(self, self.emit(expression))

    def source(self, name: str) -> str:
        head = f'define void @{name}(ptr %in) nounwind "min-legal-vector-width"="{32 * WIDTH}" {{'
        return "\n".join([*self._declarations, head, *self._opening, *self._lines, "ret void", "}"])

    def _name(self) -> str:
        self._names += 1
        return f"%v{self._names}"


def kernel(write: Callable[Concatenate[Assembler, Static], None]) -> Callable[Static, int]:
    """Turn a function that writes a kernel into one that gives its address, compiled once for each variant."""

    @functools.cache
    def compiled(*variant: Static.args, **keywords: Static.kwargs) -> int:
        code = Assembler()
        write(code, *variant, **keywords)
        try:
            with _compiling:
                return _compile(code, write.__name__)
        except Exception as error:
            raise CompilerError(
                f"LLVM (llvmlite {llvmlite.__version__}) could not compile the kernel {write.__name__}: {error}"
            ) from error

    return compiled  # type: ignore[return-value]


def _compile(code: Assembler, title: str) -> int:
    machine, engine, modules = _compiler()
    module = llvm.parse_assembly(code.source(name := f"{title}_{len(modules)}"))
    modules.append(module)  # Kept at once, so that Ctrl-C cannot free what the engine has taken.
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()  # Moves cells and counters into registers.
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(1)))
    engine.add_module(module)
    engine.finalize_object()
    return engine.get_function_address(name)


@functools.cache
def _compiler() -> tuple[llvm.TargetMachine, llvm.ExecutionEngine, list[llvm.ModuleRef]]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(llvm.get_host_cpu_name(), _FEATURES.flatten(), opt=2, jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    return machine, engine, []
