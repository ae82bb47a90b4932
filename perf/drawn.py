"""Seeded programs of one producer, one op of ours and one consumer, at sizes that nobody chose."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F

from .case import Case

# Of the largest tensor that a program makes.
FEWEST_ELEMENTS, MOST_ELEMENTS = 2**15, 2**23
LAYOUTS = [
    "",
    "",
    "",
    ".movedim(1, -1).contiguous().movedim(-1, 1)",
    ".mT.contiguous().mT",
    ".repeat_interleave(2, -1)[..., ::2]",
]
PRODUCERS = ["x", "x", "x.relu()", "(x * 2 - 1)", "x.sigmoid()", "x.flip(-1)"]
CONSUMERS = ["{}", "{}", "{}.relu()", "{}.square().mean()", "{}.sum(1)", "{}.amax(-1)", "{}.softmax(1)"]
CONSUMERS += ["{}.mT.contiguous()", "{}[:1] * 2", "{}[..., :8] + 1", "{}[..., ::2] * 2"]


@dataclass
class Program:
    inputs: dict[str, str] = field(default_factory=dict)  # by name, the code that makes each; `x` is the first
    body: str = ""
    is_trained: bool = False
    is_dynamic: bool = False

    def __str__(self) -> str:
        inputs = ", ".join(f"{name} = {code}" for name, code in self.inputs.items())
        return f"{self.body}; {inputs}{'; trained' * self.is_trained}{'; dynamic' * self.is_dynamic}"

    def case(self) -> Case:
        names = {"torch": torch, "F": F}
        args = [eval(code, names) for code in self.inputs.values()]
        args[0].requires_grad_(self.is_trained)
        return Case(eval(f"lambda {', '.join(self.inputs)}: {self.body}", names), tuple(args))


def _image(r: random.Random, inputs: dict[str, str], rank: int = 2) -> list[int]:
    sides = {1: [50, 1000, 20000], 2: [1, 7, 14, 33, 64, 130, 300, 1000], 3: [4, 17, 40, 90]}[rank]
    shape = [r.choice([1, 2, 8, 64]), r.choice([1, 3, 4, 16, 64, 300]), *(r.choice(sides) for _ in range(rank))]
    inputs["x"] = f"torch.randn({shape}){r.choice(LAYOUTS)}"
    return shape


def _warp(r: random.Random, inputs: dict[str, str], x: str) -> str:
    batch, _, *size = _image(r, inputs, rank := r.choice([2, 2, 3]))
    points = r.choice([size, [r.choice([1, 9, 60, 200]) for _ in size]])
    mode, padding = r.choice(["bilinear", "bilinear", "nearest"]), r.choice(["zeros", "border", "reflection"])
    if r.random() < 0.5:
        inputs["theta"] = f"torch.eye({rank}, {rank + 1}) + torch.randn({batch}, {rank}, {rank + 1}) / 9"
        grid = f"F.affine_grid(theta, {[batch, 1, *points]}, False)"
    else:
        inputs[grid := "grid"] = f"torch.rand({[batch, *points, rank]}) * 2 - 1"
    return f"F.grid_sample({x}, {grid}, {mode!r}, {padding!r}, False)"


def _resize(r: random.Random, inputs: dict[str, str], x: str) -> str:
    _, _, *size = _image(r, inputs, rank := r.choice([1, 2, 2, 2, 3]))
    mode = r.choice(["nearest", "area", *[["linear"], ["bilinear", "bicubic"], ["trilinear"]][rank - 1] * 2])
    size = [math.ceil(length * r.choice([0.1, 0.5, 0.8, 1.3, 2, 4])) + 1 for length in size]
    return f"F.interpolate({x}, {size}, mode={mode!r}, antialias={mode.startswith('bi') and r.random() < 0.3})"


def _window(r: random.Random) -> str:
    kernel = r.choice([2, 3, 3, 5, 7, 13])
    return f"{kernel}, stride={r.choice([1, 2, kernel, 8])}, padding={r.choice([0, kernel // 2])}"


def _pool(r: random.Random, inputs: dict[str, str], x: str) -> str:
    _image(r, inputs, rank := r.choice([1, 2, 2, 2, 3]))
    if r.random() < 0.25:
        return f"F.adaptive_max_pool{rank}d({x}, {r.choice([1, 4, 7])})"
    return f"F.{r.choice(['max', 'avg'])}_pool{rank}d({x}, {_window(r)})"


def _pad(r: random.Random, inputs: dict[str, str], x: str) -> str:
    _image(r, inputs, rank := r.choice([1, 2, 2, 3]))
    return f"F.pad({x}, {[r.choice([1, 3])] * 2 * rank}, {r.choice(['reflect', 'replicate', 'circular'])!r})"


def _unfold(r: random.Random, inputs: dict[str, str], x: str) -> str:
    _image(r, inputs)
    along = f"{x}.unfold({r.choice([2, 3])}, {r.choice([2, 5, 64])}, {r.choice([1, 2, 64])}).square()"
    return r.choice([f"F.unfold({x}, {_window(r)})", along])


def _blur(r: random.Random, inputs: dict[str, str], x: str) -> str:
    channels, taps = _image(r, inputs)[1], r.choice([3, 5, 11, 25])
    inputs["taps"] = f"torch.rand({taps})"
    kernel = r.choice(["(taps[:, None] * taps)", "taps[:, None]", "taps[None]"]) + f".expand({channels}, 1, -1, -1)"
    x = r.choice([x, f"F.pad({x}, {[taps // 2] * 4}, 'reflect')"])
    return f"F.conv2d({x}, {kernel}, stride={r.choice([1, 1, 2])}, groups={channels})"


def _scatter(r: random.Random, inputs: dict[str, str], x: str) -> str:
    edges, rows = r.choice([300, 20000, 400000]), r.choice([4, 1000, 100000])
    shape, dim = [r.choice([1, 3, 16, 200])] * 2, r.choice([0, 0, 1])
    shape[dim] = edges
    inputs["x"], inputs["index"] = f"torch.randn({shape})", f"torch.randint({rows}, [{edges}])"
    spread, shape[dim] = f"index{['[:, None]', '[None]'][dim]}.expand({shape})", rows
    if r.random() < 0.3:
        inputs["x"] = f"torch.randn({shape})"
        return r.choice([f"{x}.index_select({dim}, index)", f"{x}.gather({dim}, {spread})"])
    reduce = f"scatter_reduce({dim}, {spread}, {x}, {r.choice(['mean', 'amax'])!r}, include_self=False)"
    return f"x.new_zeros({shape})." + r.choice([f"index_add({dim}, index, {x})", reduce])


OPS: list[Callable[[random.Random, dict[str, str], str], str]] = [
    _warp,
    _resize,
    _pool,
    _pool,
    _pad,
    _unfold,
    _blur,
    _scatter,
]


def _elements(program: Program, op: str) -> int:
    """Of the larger of the op's input and its result, or 0 if eager refuses the program."""
    try:
        with torch.device("meta"):
            case = Program(program.inputs, f"({op}, {program.body})").case()
            result: Any = case.function(*case.args)
    except (RuntimeError, ValueError, IndexError):
        return 0
    return max(case.args[0].numel(), result[0].numel())


def draw(seed: int) -> Program:
    r = random.Random(seed)
    op_of = r.choice(OPS)
    while True:
        program = Program(is_trained=r.random() < 0.4, is_dynamic=r.random() < 0.2)
        op = op_of(r, program.inputs, r.choice(PRODUCERS))
        program.body = r.choice(CONSUMERS).format(op)
        if FEWEST_ELEMENTS <= _elements(program, op) <= MOST_ELEMENTS:
            return program
