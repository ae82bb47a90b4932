"""How a family declares the small programs that its Triton kernels must get right on a new GPU."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

from ..hooks.eager import tree_leaves
from .primitives import Primitive

OTHER_FLOATS = (torch.float16, torch.bfloat16, torch.float64)


class Inputs:
    """Makes CPU tensors, the same in every process. It leaves torch's own random state alone."""

    def __init__(self, dtype: torch.dtype = torch.float32) -> None:
        self.dtype, self.generator = dtype, torch.Generator().manual_seed(0)

    def floats(self, *shape: int, low: float = -1, high: float = 1) -> Tensor:
        uniform = torch.rand(shape, generator=self.generator, dtype=torch.float64, device="cpu")
        return (low + (high - low) * uniform).to(self.dtype)

    def leaf(self, *shape: int, low: float = -1, high: float = 1) -> Tensor:
        """Floats whose gradient is checked too."""
        return self.floats(*shape, low=low, high=high).requires_grad_()

    def integers(self, limit: int, *shape: int, dtype: torch.dtype = torch.int64) -> Tensor:
        return torch.randint(limit, shape, generator=self.generator, dtype=dtype, device="cpu")

    def exactly(self, values: Any, dtype: torch.dtype | None = None) -> Tensor:
        return torch.tensor(values, dtype=dtype or self.dtype, device="cpu")


@dataclass(frozen=True)
class Case:
    """A function of tensors. Its results and gradients are compared with those of CPU eager."""

    function: Callable[..., Any]
    args: Sequence[Tensor]
    schedules: Sequence[Any] = ()  # those that only large inputs would get
    dynamic: bool = False
    deterministic: bool = False
    reference: Callable[..., Any] | None = None  # what eager runs, if not `function`


@dataclass(frozen=True, eq=False)
class Check:
    """It is pickled for the process that runs it, so its functions are a module's own, and no lambdas."""

    rule: str
    name: str
    build: Callable[[Inputs], Case]
    primitives: Sequence[type[Primitive[Any]]]  # a graph that calls one of these needs the check
    kernels: Sequence[str]  # it passes only if it has launched each of these
    when: Callable[[Any], bool] | None = None  # only such calls need it; it is given a record of fake values
    dtype: torch.dtype | None = None  # only calls on this dtype need it
    needs: str = "torch"  # a package

    def case(self) -> Case:
        return self.build(Inputs(self.dtype or torch.float32))

    @property
    def is_conditional(self) -> bool:
        return self.when is not None or self.dtype is not None

    def is_needed_by(self, call: Primitive[Any]) -> bool:
        if type(call) not in self.primitives:
            return False
        dtypes = {each.dtype for each in tree_leaves(call.args) if isinstance(each, Tensor)}
        if self.dtype is not None and self.dtype not in dtypes:
            return False
        return self.when is None or self.when(call)


Builder = TypeVar("Builder", bound=Callable[[Inputs], Case])


class Checks:
    """Those of one rule."""

    def __init__(self, rule: str) -> None:
        self.rule = rule
        self.added: list[Check] = []

    def __iter__(self) -> Iterator[Check]:
        return iter(self.added)

    def add(
        self,
        name: str,
        *primitives: type[Primitive[Any]],
        kernels: Sequence[str] = (),
        when: Callable[[Any], bool] | None = None,
        dtypes: Sequence[torch.dtype] = (),
        needs: str = "torch",
    ) -> Callable[[Builder], Builder]:
        """Marks a function that builds a case. With `dtypes`, there is a check for each of them."""

        def register(build: Builder) -> Builder:
            if not dtypes:
                self.added.append(Check(self.rule, name, build, primitives, kernels, when, None, needs))
            for dtype in dtypes:
                title = f"{name} in {str(dtype).removeprefix('torch.')}"
                self.added.append(Check(self.rule, title, build, primitives, kernels, when, dtype, needs))
            return build

        return register
