"""The plugin's own ops. Each is declared once, as a typed record of its arguments."""

import dataclasses
import re
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Generic

import torch
from torch._inductor import lowering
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


@dataclass_transform(frozen_default=True)
class Primitive(Generic[T]):
    """A subclass with a `fake` method defines an op, whose arguments are the subclass's fields."""

    op: ClassVar[Any]
    returns: ClassVar[str] = "Tensor"  # as in a schema
    inlined: ClassVar[tuple[str, ...]] = ()  # the fields that its kernels compute in place
    is_cheap: ClassVar[bool] = False  # whether its lowering is pointwise, so that another kernel can inline it
    copies: ClassVar[bool] = False  # whether each element of its result is an element of an operand, bit for bit
    gathers: ClassVar[bool] = False  # whether it is inlined as a load through an index
    reference: ClassVar[Callable[[Any], Any]]  # set by `reference_of`

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False)(cls)
        if "fake" not in vars(cls):
            return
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
    def is_extreme(self) -> bool:
        """Whether it takes maxima or minima."""
        return False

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


def lowers(kind: type[Primitive[Any]]) -> Callable[[Function], Function]:
    """Gives a primitive its lowering, which takes the record."""

    def register(function: Function) -> Function:
        lowering.register_lowering(kind.op, type_promotion_kind=None)(lambda *args: function(kind(*args)))
        return function

    return register


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: torch.Tensor, function: Any, transposed: Any) -> torch.Tensor:
        context.functions = transposed, function
        return function(tensor)

    @staticmethod
    def backward(context: Any, grad: torch.Tensor) -> Any:
        return _Linear.apply(grad, *context.functions), None, None


def linear(tensor: torch.Tensor, function: Callable[[Any], Any], transposed: Callable[[Any], Any]) -> torch.Tensor:
    """`function(tensor)`, with derivatives of any order. It is for primitives that are called above autograd."""
    return _Linear.apply(tensor, function, transposed)
