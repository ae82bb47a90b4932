"""What a benchmark is."""

import importlib.util
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor


@dataclass
class Case:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    # Other libraries on the same problem: a function that prepares the call, under the name of the module it needs.
    peers: dict[str, Callable[[], Callable[[], Any]]] = field(default_factory=dict)
    parameters: tuple[Tensor, ...] = ()  # differentiated, besides the arguments that require it
    plugin: Callable[..., Any] | None = None  # for what the plugin offers as a function, with no compiling
    later_args: Sequence[tuple[Any, ...]] = ()  # for further calls, of other shapes
    is_random: bool = False  # if so, each step starts from one seed
    tolerance: float = 1e-3  # as a share of the largest expected value


CASES: dict[str, Callable[[], Case]] = {}


def register(name: str, make: Callable[..., Case], *args: Any, needs: str = "torch", **kwargs: Any) -> None:
    """Tensors are made on the default device, which the runner sets."""
    if importlib.util.find_spec(needs):
        CASES[name] = lambda: make(*args, **kwargs)


def pixels(*shape: int, dtype: torch.dtype = torch.float32, channels_last: bool = False) -> Tensor:
    """Smooth, so that one rounding of a coordinate does not show in a gradient."""
    coarse = torch.rand(*shape[:2], *(max(2, n // 16) for n in shape[2:]))
    mode = ("linear", "bilinear", "trilinear")[len(shape) - 3]
    x = torch.nn.functional.interpolate(coarse, shape[2:], mode=mode)
    x = (x * 255 if dtype == torch.uint8 else x).to(dtype)
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else x
