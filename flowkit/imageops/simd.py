"""Short vectors as a numba type.

The compiler will not vectorise stencils, argmins or in-place sweeps by itself, so kernels say it
outright. These are LLVM's portable vectors: one register with AVX-512, several with AVX2 or NEON.

Vectors take `+ - * / & | ^ << >>`, comparisons, `min`, `max`, `abs` and `[lane]`. A scalar beside
a vector is converted to the vector's type.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
_I32 = ir.IntType(32)
_FLAGS = ("contract", "nsz")


class Vector(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """Call an LLVM intrinsic that is named after the type of its first argument."""
    kind = args[0].type
    suffix = f"v{kind.count}{kind.element.intrinsic_name}"
    signature = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, args)


def _shuffle(builder: Any, first: Any, second: Any, order: Any) -> Any:
    order = list(order)
    return builder.shuffle_vector(first, second, ir.VectorType(_I32, len(order))(order))


def _splat(builder: Any, value: Any, count: int) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, 1)(None), value, _I32(0))
    return _shuffle(builder, single, single, [0] * count)


def _as_vector(context: Any, builder: Any, value: Any, given: Any, wanted: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    return _splat(builder, context.cast(builder, value, given, wanted.dtype), wanted.count)


def _common(*operands: Any) -> Vector | None:
    vectors = {operand for operand in operands if isinstance(operand, Vector)}
    plain = all(isinstance(operand, Vector | types.Number) for operand in operands)
    return vectors.pop() if plain and len(vectors) == 1 else None


def _flavour(vector: Vector) -> str:
    if isinstance(vector.dtype, types.Float):
        return "f"
    return "s" if getattr(vector.dtype, "signed", False) else "u"


def _binary(functions: tuple[Any, ...], emit: Callable[..., Any], *, mask: bool = False) -> None:
    def typer(left: Any, right: Any) -> Vector | None:
        vector = _common(left, right)
        return Vector(types.boolean, vector.count) if vector and mask else vector

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = _common(*signature.args)
        assert vector is not None
        pairs = zip(args, signature.args, strict=True)
        operands = [_as_vector(context, builder, *pair, vector) for pair in pairs]
        return emit(builder, _flavour(vector), *operands)

    for function in functions:
        type_callable(function)(lambda _: typer)
        for kinds in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
            lower_builtin(function, *kinds)(lower)


def _arithmetic(name: str) -> Callable[..., Any]:
    def emit(builder: Any, flavour: str, left: Any, right: Any) -> Any:
        if flavour == "f":
            return getattr(builder, f"f{name}")(left, right, flags=_FLAGS)
        return getattr(builder, name)(left, right)

    return emit


def _comparison(symbol: str) -> Callable[..., Any]:
    def emit(builder: Any, flavour: str, left: Any, right: Any) -> Any:
        compare = {"f": "fcmp_ordered", "s": "icmp_signed", "u": "icmp_unsigned"}[flavour]
        return getattr(builder, compare)(symbol, left, right)

    return emit


def _extreme(symbol: str) -> Callable[..., Any]:
    compare = _comparison(symbol)
    return lambda builder, flavour, a, b: builder.select(compare(builder, flavour, a, b), a, b)


for _name in ("add", "sub", "mul", "truediv", "and_", "or_", "xor", "lshift", "rshift"):
    _functions = (getattr(operator, _name), getattr(operator, f"i{_name.rstrip('_')}"))
    _instruction = {"truediv": "div", "lshift": "shl", "rshift": "lshr"}.get(_name, _name)
    _binary(_functions, _arithmetic(_instruction))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _binary((getattr(operator, _name),), _comparison(_symbol), mask=True)
_binary((min,), _extreme("<"))
_binary((max,), _extreme(">"))

type_callable(abs)(lambda _: lambda vector: _common(vector))
type_callable(operator.getitem)(
    lambda _: lambda vector, lane: vector.dtype if isinstance(vector, Vector) else None
)


@lower_builtin(abs, Vector)
def _lower_abs(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    if _flavour(signature.return_type) == "f":
        return _call(builder, "fabs", args[0].type, args[0])
    return _call(builder, "abs", args[0].type, args[0], cgutils.false_bit)


@lower_builtin(operator.getitem, Vector, types.Integer)
def _lower_lane(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.extract_element(*args)


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    vector = _common(chosen, otherwise) or Vector(types.float32, mask.count)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args[1:], signature.args[1:], strict=True)
        return builder.select(args[0], *(_as_vector(context, builder, *p, vector) for p in pairs))

    return vector(mask, chosen, otherwise), lower


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    return vector(vector), lambda _, builder, __, args: _call(builder, "sqrt", args[0].type, *args)


@intrinsic
def count_bits(_: Any, vector: Any) -> Any:
    return vector(vector), lambda _, builder, __, args: _call(builder, "ctpop", args[0].type, *args)


@intrinsic
def cast(_: Any, vector: Any, dtype: Any) -> Any:
    """Convert every lane, as C would: floats round toward zero and integers wrap."""
    result = Vector(dtype.instance_type, vector.count)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source, target = _flavour(vector), _flavour(result)
        if "f" in (source, target):
            name = f"{source}itofp" if target == "f" else f"fpto{target}i"
        elif result.dtype.bitwidth < getattr(vector.dtype, "bitwidth", 1):
            name = "trunc"
        else:
            name = "sext" if source == "s" else "zext"
        return getattr(builder, name)(args[0], context.get_value_type(result))

    return result(vector, dtype), lower


@intrinsic(prefer_literal=True)
def spread(_: Any, value: Any, dtype: Any, count: Any) -> Any:
    """`count` copies of a scalar."""
    result = Vector(dtype.instance_type, count.literal_value)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as_vector(context, builder, args[0], value, result)

    return result(value, dtype, count), lower


@intrinsic(prefer_literal=True)
def ramp(_: Any, dtype: Any, count: Any) -> Any:
    """0, 1, 2 and so on."""
    result = Vector(dtype.instance_type, count.literal_value)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_value_type(result)(list(range(result.count)))

    return result(dtype, count), lower


@intrinsic
def join(_: Any, first: Any, second: Any) -> Any:
    result = Vector(first.dtype, 2 * first.count)
    return result(first, first), lambda _, b, __, args: _shuffle(
        b, args[0], args[1], range(result.count)
    )


@intrinsic
def weave(_: Any, first: Any, second: Any) -> Any:
    """Lanes from each in turn."""
    order = [lane + side * first.count for lane in range(first.count) for side in (0, 1)]
    result = Vector(first.dtype, len(order))
    return result(first, first), lambda _, b, __, args: _shuffle(b, args[0], args[1], order)


@intrinsic(prefer_literal=True)
def pick(_: Any, vector: Any, start: Any, step: Any, count: Any) -> Any:
    """`count` lanes, `step` apart."""
    order = [start.literal_value + i * step.literal_value for i in range(count.literal_value)]
    result = Vector(vector.dtype, len(order))
    return result(vector, start, step, count), lambda _, b, __, a: _shuffle(b, a[0], a[0], order)


def _reduction(name: str, emit: Callable[..., Any]) -> Any:
    def typer(_: Any, vector: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value, flavour = args[0], _flavour(vector)
            if flavour != "f":  # LLVM knows faster ways for integers, whose order is free.
                operation = name if name == "add" else flavour + name
                return _call(builder, f"vector.reduce.{operation}", value.type.element, value)
            while half := value.type.count // 2:
                low, high = (_shuffle(builder, value, value, range(i, i + half)) for i in (0, half))
                value = emit(builder, flavour, low, high)
            return builder.extract_element(value, _I32(0))

        return vector.dtype(vector), lower

    typer.__name__ = f"reduce_{name}"
    return intrinsic(typer)


total = _reduction("add", _arithmetic("add"))
least = _reduction("min", _extreme("<"))
greatest = _reduction("max", _extreme(">"))


def _address(context: Any, builder: Any, array: Any, flat: Any, count: int) -> Any:
    if context.enable_boundscheck:
        for end in (flat, builder.add(flat, flat.type(count - 1))):
            cgutils.do_boundscheck(context, builder, end, array.nitems)
    return builder.gep(array.data, [flat])


def _move(builder: Any, address: Any, kind: Any, value: Any = None) -> Any:
    """An unaligned load, or store of `value`."""
    pointer = builder.bitcast(address, kind.as_pointer())
    return builder.load(pointer, align=1) if value is None else builder.store(value, pointer, 1)


def _unpack(context: Any, builder: Any, signature: Any, args: Any) -> tuple[Any, list, list]:
    """The array, its shape and the index, from the first two arguments."""
    kind, index = signature.args[:2]
    array = context.make_array(kind)(context, builder, args[0])
    given = zip(cgutils.unpack_tuple(builder, args[1]), index, strict=True)
    position = [context.cast(builder, value, type_, types.intp) for value, type_ in given]
    return array, cgutils.unpack_tuple(builder, array.shape), position


def _flat(builder: Any, shape: list, position: list) -> Any:
    flat = position[0]
    for size, index in zip(shape[1:], position[1:], strict=True):
        flat = builder.add(builder.mul(flat, size), index)
    return flat


def _clamp(builder: Any, index: Any, size: Any) -> Any:
    low = _extreme(">")(builder, "s", index, index.type(0))
    return _extreme("<")(builder, "s", low, builder.sub(size, size.type(1)))


def _indexable(array: Any, index: Any) -> bool:
    return array.layout == "C" and array.ndim == len(index)


@intrinsic(prefer_literal=True)
def read(_: Any, array: Any, index: Any, count: Any) -> Any:
    """`count` consecutive elements, all of which must lie in the array."""
    result = Vector(array.dtype, count.literal_value)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data, shape, position = _unpack(context, builder, signature, args)
        address = _address(context, builder, data, _flat(builder, shape, position), result.count)
        return _move(builder, address, context.get_value_type(result))

    return (result(array, index, count), lower) if _indexable(array, index) else None


@intrinsic
def write(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """The inverse of `read`."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data, shape, position = _unpack(context, builder, signature, args)
        address = _address(context, builder, data, _flat(builder, shape, position), vector.count)
        _move(builder, address, args[2].type, args[2])

    fits = _indexable(array, index) and array.dtype == vector.dtype
    return (types.none(array, index, vector), lower) if fits else None


def _masked(builder: Any, address: Any, mask: Any, value: Any, *, storing: bool = False) -> Any:
    """Store the lanes of `value` that are set in `mask`, or load them over it."""
    kind, pointer = value.type, builder.bitcast(address, value.type.as_pointer())
    args = (value, pointer, _I32(1), mask) if storing else (pointer, _I32(1), mask, value)
    signature = ir.FunctionType(ir.VoidType() if storing else kind, [arg.type for arg in args])
    way = "store" if storing else "load"
    name = f"llvm.masked.{way}.v{kind.count}{kind.element.intrinsic_name}.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _lanes_below(builder: Any, limit: Any, count: int) -> Any:
    limits = _splat(builder, builder.trunc(limit, _I32), count)
    return builder.icmp_signed("<", limits.type(list(range(count))), limits)


def _at_edge(builder: Any, row: Any, x: Any, width: Any) -> Any:
    """What `load` gives where some lanes lie beyond the row."""
    start, one = x.type(0), x.type(1)
    before, within = (_lanes_below(builder, builder.sub(end, x), LANES) for end in (start, width))
    first, last = (
        _splat(builder, builder.load(builder.gep(row, [column])), LANES)
        for column in (start, builder.sub(width, one))
    )
    edges = builder.select(before, first, last)
    return _masked(builder, builder.gep(row, [x]), builder.xor(before, within), edges)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """`LANES` pixels from (…, y, x) rightward. Beyond the image, its edge repeats."""
    result = Vector(array.dtype, LANES)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data, shape, (*outer, y, x) = _unpack(context, builder, signature, args)
        kind, width = context.get_value_type(result), shape[-1]
        row_start = _flat(builder, shape, [*outer, _clamp(builder, y, shape[-2]), x.type(0)])
        row = _address(context, builder, data, row_start, 1)
        limit = _extreme(">")(builder, "s", builder.sub(width, x.type(LANES - 1)), x.type(0))
        slot = cgutils.alloca_once(builder, kind)
        with builder.if_else(builder.icmp_unsigned("<", x, limit), likely=True) as (inside, edge):
            with inside:
                builder.store(_move(builder, builder.gep(row, [x]), kind), slot)
            with edge:
                builder.store(_at_edge(builder, row, x, width), slot)
        return builder.load(slot)

    return (result(array, index), lower) if _indexable(array, index) else None


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write pixels from (…, y, x) rightward, dropping those beyond the end of the row."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data, shape, position = _unpack(context, builder, signature, args)
        address = _address(context, builder, data, _flat(builder, shape, position), 1)
        room, value = builder.sub(shape[-1], position[-1]), args[2]
        fits = builder.icmp_signed(">=", room, room.type(vector.count))
        with builder.if_else(fits, likely=True) as (whole, part):
            with whole:
                _move(builder, address, value.type, value)
            with part:
                mask = _lanes_below(builder, room, vector.count)
                _masked(builder, address, mask, value, storing=True)

    fits = _indexable(array, index) and array.dtype == vector.dtype
    return (types.none(array, index, vector), lower) if fits else None
