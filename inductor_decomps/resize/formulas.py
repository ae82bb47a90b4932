"""Prints a placement as C++ or Triton, by running it on stand-ins for tensors."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ..hooks.internals import with_torch_function
from .placements import PLACED_BY, Axis
from .tables import place


class Language(NamedTuple):
    types: dict[torch.dtype, str]
    assignment: str
    forms: dict[str, str]  # `{type}` is the result's


CPP = Language(
    {torch.bool: "bool", torch.int64: "int64_t", torch.float32: "float", torch.float64: "double"},
    "const {type} {name} = {text};",
    {"number": "{type}({})", "cast": "{type}({})", "where": "{} ? {} : {}", "//": "{} / {}", "call": "std::{}({})"},
)
TRITON = Language(
    {torch.bool: "tl.int1", torch.int64: "tl.int64", torch.float32: "tl.float32", torch.float64: "tl.float64"},
    "{name} = {text}",
    {
        "number": "tl.full([1], {}, {type})",
        "cast": "{}.to({type})",
        "where": "tl.where({}, {}, {})",
        "//": "{} // {}",
        "call": "tl.{}({})",
    },
)


class _Printer:
    def __init__(self, language: Language, prefix: str) -> None:
        self.language, self.names = language, (f"{prefix}{n}" for n in itertools.count())
        self.known: dict[str, Formula] = {}

    def emit(self, form: str, dtype: torch.dtype, *args: Any) -> "Formula":
        text = self.language.forms.get(form, form).format(*args, type=self.language.types[dtype])
        if text not in self.known:
            self.known[text] = Formula(self, next(self.names), dtype)
        return self.known[text]

    def alike(self, *values: Any) -> list["Formula"]:
        """With torch's promotion, in which a Python number takes the type of a tensor."""
        first, *others = (value.dtype for value in values if isinstance(value, Formula))
        dtype = torch.promote_types(first, others[0]) if others else first
        assert dtype.is_floating_point or not any(isinstance(value, float) for value in values)
        return [v.to(dtype) if isinstance(v, Formula) else self.emit("number", dtype, v) for v in values]


def _operator(form: str, reflected: bool = False, result: torch.dtype | None = None) -> Callable[..., Any]:
    def apply(own: "Formula", other: Any) -> "Formula":
        a, b = own.printer.alike(*((other, own) if reflected else (own, other)))
        return own.printer.emit(form, result or a.dtype, a, b)

    return apply


def _function(name: str) -> Callable[..., Any]:
    return lambda own: own.printer.emit("call", own.dtype, name, own)


class Formula:
    """A variable of the printed code. It has the methods of a tensor that placements and weights may use."""

    def __init__(self, printer: _Printer, name: str, dtype: torch.dtype) -> None:
        self.printer, self.name, self.dtype = printer, name, dtype

    def __str__(self) -> str:
        return self.name

    __add__ = __radd__ = _operator("{} + {}")
    __mul__ = __rmul__ = _operator("{} * {}")
    __sub__, __rsub__ = _operator("{} - {}"), _operator("{} - {}", reflected=True)
    __truediv__, __rtruediv__ = _operator("{} / {}"), _operator("{} / {}", reflected=True)
    __floordiv__ = _operator("//")  # of integers that are not negative
    __lt__, __gt__ = _operator("{} < {}", result=torch.bool), _operator("{} > {}", result=torch.bool)
    __le__, __ge__ = _operator("{} <= {}", result=torch.bool), _operator("{} >= {}", result=torch.bool)
    __eq__, __ne__ = _operator("{} == {}", result=torch.bool), _operator("{} != {}", result=torch.bool)
    abs, floor, ceil = _function("abs"), _function("floor"), _function("ceil")
    sin, cos, exp, sqrt = _function("sin"), _function("cos"), _function("exp"), _function("sqrt")

    def to(self, dtype: torch.dtype) -> "Formula":
        return self if dtype == self.dtype else self.printer.emit("cast", dtype, self)

    def long(self) -> "Formula":
        return self.to(torch.int64)

    def float(self) -> "Formula":
        return self.to(torch.float32)

    def double(self) -> "Formula":
        return self.to(torch.float64)

    def clamp(self: Any, min: Any = None, max: Any = None) -> Any:
        raised = self if min is None else torch.where(self < min, min, self)
        return raised if max is None else torch.where(raised > max, max, raised)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any, kwargs: Any = None) -> "Formula":
        first, *rest = args
        if function is torch.where:
            a, b = first.printer.alike(*rest)
            return first.printer.emit("where", a.dtype, first, a, b)
        if function is torch.full_like:
            return first.printer.emit("number", first.dtype, *rest)
        raise NotImplementedError(f"a filter cannot use {function.__name__}")


def printed(axis: Axis, language: Language, prefix: str = "t") -> str:
    """Statements from the int64 variables `output`, `slot` and those of PLACED_BY to the fields of a `Tap`."""
    printer = _Printer(language, prefix)
    given: Any = {name: Formula(printer, name, torch.int64) for name in (*PLACED_BY, "output", "slot")}
    output, slot = given.pop("output"), given.pop("slot")
    with with_torch_function():  # Dynamo turns it off around a graph that had a tensor subclass, which may compile more
        tap = place(axis._replace(**given), output, slot)
    lines = [(value.name, value.dtype, text) for text, value in printer.known.items()]
    lines += [(name, value.dtype, str(value)) for name, value in zip(tap._fields, (*tap[:3], tap.peak or tap.weight))]
    form = language.assignment
    return "\n".join(form.format(name=name, type=language.types[dtype], text=text) for name, dtype, text in lines)
