"""The plugin's own ops. Each is declared once, as a typed record of its arguments."""

import dataclasses
import enum
import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any, ClassVar, Generic

import torch
from torch._inductor import ir, lowering
from torch._inductor.virtualized import V
from torch.utils._pytree import tree_leaves
from typing_extensions import Self, TypeVar, dataclass_transform

# A tensor argument: a Tensor while tracing, a Node in a rewrite, a TensorBox in a lowering.
T = TypeVar("T", default=Any)
# A size that may be dynamic: an int, or else a SymInt, a Node or a sympy expression.
Size = Annotated[Any, "SymInt"]
Function = TypeVar("Function", bound=Callable[..., Any])

_SCHEMA_TYPES: dict[Any, str] = {T: "Tensor", Size: "SymInt", torch.dtype: "ScalarType"}
_SCHEMA_TYPES |= {plain: plain.__name__ for plain in (int, float, bool, str)}
_SCHEMA_TYPES |= {list[kind]: f"{name}[]" for kind, name in _SCHEMA_TYPES.items()}  # type: ignore[valid-type]
_SCHEMA_TYPES |= {kind | None: f"{name}?" for kind, name in _SCHEMA_TYPES.items()}

_library = torch.library.Library("inductor_decomps", "FRAGMENT")
PRIMITIVES: dict[Any, type["Primitive[Any]"]] = {}  # by their ops


class Yields(enum.Enum):
    """How the elements of a primitive's result come from those of its operands."""

    COPIES = enum.auto()  # each is one of them, bit for bit
    EXTREMES = enum.auto()  # each is the largest or the smallest of some
    COMPUTED = enum.auto()


@dataclass_transform(frozen_default=True)
class Primitive(Generic[T]):
    """A subclass with a `fake` method defines an op, whose arguments are the subclass's fields."""

    op: ClassVar[Any]
    returns: ClassVar[str] = "Tensor"  # as in a schema
    inlined: ClassVar[tuple[str, ...]] = ()  # the fields that its kernels compute in place
    is_cheap: ClassVar[bool] = False  # whether its lowering is pointwise, so that another kernel can inline it
    yields: ClassVar[Any]  # a member of `Yields`, or a property that gives one. Every primitive must say.
    updates: ClassVar[str | None] = None  # the field whose memory its result may take. `lowers` holds it to that.
    gathers: ClassVar[bool] = False  # whether it is inlined as a load through an index
    reference: ClassVar[Callable[[Any], Any]]  # set by `reference_of`

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False)(cls)
        if "fake" not in vars(cls):
            return
        if not hasattr(cls, "yields"):
            raise TypeError(f"{cls.__name__} must say what it yields")
        name = re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()
        if not hasattr(torch.ops.inductor_decomps, name):  # an import that was interrupted has defined it
            fields = ", ".join(f"{_SCHEMA_TYPES[field.type]} {field.name}" for field in dataclasses.fields(cls))  # type: ignore[arg-type]
            _library.define(f"{name}({fields}) -> {cls.returns}", tags=[torch.Tag.flexible_layout])
        cls.op = getattr(torch.ops.inductor_decomps, name).default
        PRIMITIVES[cls.op] = cls
        torch.library.register_fake(cls.op, lambda *args: cls(*args).fake(), lib=_library, allow_override=True)

    def fake(self) -> Any:
        """The result's metadata, given fake tensors."""
        raise NotImplementedError

    @property
    def written(self) -> T | None:
        """The operand that this call writes to."""
        return getattr(self, self.updates) if self.updates else None

    @property
    def args(self) -> tuple[Any, ...]:
        return tuple(vars(self).values())

    def run(self) -> Any:
        return self.op(*self.args)

    def replace(self, **changes: Any) -> Self:
        return type(self)(**vars(self) | changes)

    @classmethod
    def read(cls, node: torch.fx.Node) -> Self:
        """The record of a call to this primitive, or to one that extends it."""
        return PRIMITIVES[node.target](*node.args)  # type: ignore[return-value]


def reference_of(kind: type[Primitive[Any]]) -> Callable[[Function], Function]:
    """Gives a primitive its plain-ATen form, which takes the record and has the strides that `fake` promises.

    It runs wherever no kernel can: on constants, in a foreign subgraph, and in a backward that failed to compile.
    """

    def register(reference: Function) -> Function:
        kind.reference = reference
        _library.impl(kind.op, lambda *args: reference(kind(*args)), "CompositeExplicitAutograd", allow_override=True)
        return reference

    return register


def _stored_names(operands: Iterable[Any]) -> set[str]:
    boxes = (each for each in operands if isinstance(each, ir.TensorBox))
    return {box.get_name() for box in boxes if ir.is_storage_and_layout(box)}


def lowers(kind: type[Primitive[Any]]) -> Callable[[Function], Function]:
    """Gives a primitive its lowering, which takes the record."""

    def register(function: Function) -> Function:
        def lower(*args: Any) -> Any:
            record = kind(*args)
            kept = _stored_names(each for each in tree_leaves(args) if each is not record.written)
            kept -= {*_stored_names([record.written]), *V.graph.mutated_buffers}
            result = function(record)
            if kept.intersection(V.graph.mutated_buffers):
                raise RuntimeError(f"{kind.__name__} writes to an operand, and does not declare that in `updates`")
            return result

        lowering.register_lowering(kind.op, type_promotion_kind=None)(lower)
        return function

    return register


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: torch.Tensor, function: Any, transposed: Any) -> torch.Tensor:
        context.functions = transposed, function
        return function(tensor)

    @staticmethod
    def jvp(context: Any, tangent: torch.Tensor, *_: Any) -> torch.Tensor:
        return _Linear.apply(tangent, *reversed(context.functions))

    @staticmethod
    def backward(context: Any, grad: torch.Tensor) -> Any:
        return _Linear.apply(grad, *context.functions), None, None


def linear(tensor: torch.Tensor, function: Callable[[Any], Any], transposed: Callable[[Any], Any]) -> torch.Tensor:
    """`function(tensor)`, with derivatives of any order and mode. It is for primitives that are called above autograd."""
    return _Linear.apply(tensor, function, transposed)
