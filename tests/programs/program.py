"""Writes a random program a line at a time, running each in eager to learn its shapes and drop what eager refuses."""

import copy
import itertools
import math
import re
import warnings
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from inductor_decomps import ndimage, torch_scatter
from inductor_decomps.sparse import Matrix

OURS, GLUE, SURROUNDINGS = [], [], []
MOST_ELEMENTS = 30_000
CHANNELS_LAST = ".movedim(1, -1).contiguous().movedim(-1, 1)"
LAYOUTS = (CHANNELS_LAST, CHANNELS_LAST, ".mT.contiguous().mT", ".repeat_interleave(2, -1)[..., 1::2]")
# With 24 entries, none of them in its last row or column.
MATRIX = Matrix(F.pad((torch.arange(72) * 7 % 9 < 3).view(9, 8).float(), (0, 2, 0, 1)).to_sparse())
# What a program's float inputs hold. All but the first spoil about half of the inputs in the given way.
DATA = {
    "tame": "{}",
    "ties": "({} * 2).round() / 2",
    "offsets": "{} + 1e5",
    "holes": "with_holes({})",
}


def ours(step):
    """Registers `step(program)`, which adds a few lines around an op of ours."""
    OURS.append(step)
    return step


def glue(step):
    GLUE.append(step)
    return step


def surrounding(step):
    """Registers a step with what training code has around its ops, which changes how Dynamo traces them."""
    SURROUNDINGS.append(step)
    return step


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(context, x, scale):
        context.save_for_backward(x)
        context.scale = scale
        return F.silu(x) * scale

    @staticmethod
    def backward(context, grad):
        (x,) = context.saved_tensors
        return grad * context.scale * x.sigmoid() * (1 + x * (1 - x.sigmoid())), None


def or_default(function, number, default):
    try:
        return function(number)
    except (ArithmeticError, ValueError):
        return default


def with_holes(tensor):
    """A NaN or an infinity in its last row, which indices often leave unread."""
    tensor[(-1,) * min(tensor.dim(), 1 + tensor.numel() % 2)] = [torch.nan, torch.inf, -torch.inf][len(tensor) % 3]
    return tensor


def namespace(dtype):
    floats = {"randn": lambda *shape: torch.randn(*shape, dtype=dtype), "dtype": dtype, "with_holes": with_holes}
    grid = lambda *shape: torch.rand(*shape, dtype=dtype) * 2.4 - 1.2
    modules = {"torch": torch, "F": F, "torch_scatter": torch_scatter, "ndimage": ndimage}
    helpers = {"math": math, "checkpoint": checkpoint, "Swish": Swish, "or_default": or_default}
    return {"S": int, "TURN": 0, "grid": grid, "MATRIX": MATRIX, **modules, **helpers, **floats}


class Call(NamedTuple):
    """`S(n)` in an input's expression is a size that differs between the calls of a dynamic program.

    `TURN` is the number of the call.
    """

    growth: int = 0
    giant: str | None = None  # the input whose first such size is a hundred times larger
    turn: int = 0

    def sizes(self, name):
        factors = itertools.chain([100] * (name == self.giant), itertools.repeat(1))
        return lambda n: (n + self.growth * (n > 1)) * next(factors)


FIRST = Call()


@dataclass
class Line:
    name: str | None
    code: str
    # Arguments are an "input", an "alias" (a view of another), "derived" (with a history) or a "number".
    # The function has a "value", a "python" value or a "statement".
    kind: str
    trained: bool = False
    hooked_from: int | None = None  # the turn from which it has a hook

    def __str__(self):
        notes = [", trained"] if self.trained else []
        notes += [] if self.hooked_from is None else [f", hooked from turn {self.hooked_from}"]
        return f"# {self.name} = {self.code}{''.join(notes)}"


@dataclass
class Program:
    random: object
    dtype: torch.dtype
    training: bool
    sizes: str  # "static", "dynamic", "automatic" or "data-dependent"
    frozen: bool  # whether the second input on are a module's buffers, under `freezing`
    data: str = "tame"
    has_backward: bool = True  # otherwise it may take gradients itself, but the caller does not
    is_cached: bool = False  # whether it is compiled a second time, from torch's caches
    calls: list = field(default_factory=lambda: [FIRST])
    lines: list = field(default_factory=list)
    outputs: list = field(default_factory=list)
    overwritten: list = field(default_factory=list)  # by the caller, before the backward
    values: dict = field(default_factory=dict)

    def choice(self, *options):
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def shape(self, name):
        return self.values[name].shape

    def _add(self, line):
        self.lines.append(line)
        _run(line, self.values)
        if (
            line.name
            and line.kind not in ("number", "python")
            and not 0 < self.values[line.name].numel() <= MOST_ELEMENTS
        ):
            raise RuntimeError("an unsuitable size")
        return line.name

    def input(self, code, trained=None, kind="input", is_tame=False):
        """A new argument. `code` may ask earlier values for their shapes. Eager's warps need tame coordinates."""
        if code.startswith("randn(") and not is_tame and self.chance(0.5):
            code = DATA[self.data].format(code)
        trained = self.training and (self.chance(0.7) if trained is None else trained)
        return self._add(Line(f"a{len(self.lines)}", code, kind, trained))

    def let(self, code):
        return self._add(Line(f"v{len(self.lines)}", code, "value"))

    def number(self):
        """A Python float that changes on each call. Some are ties of the data, and the last is extreme."""
        if (earlier := [line.name for line in self.lines if line.kind == "number"]) and self.chance(0.6):
            return self.choice(*earlier)
        values = [*self.random.sample([0.3, 0.5, 0.7, 1.0, 1.3, 1.7], 4), self.choice(1000.0, 1e100, -1.0, 0.0, 0.9)]
        return self._add(Line(f"a{len(self.lines)}", f"{values}[TURN]", "number"))

    def let_python(self, code):
        return self._add(Line(f"v{len(self.lines)}", code, "python"))

    def tensors(self):
        return [line for line in self.lines if line.name and line.kind not in ("number", "python")]

    def do(self, code):
        self._add(Line(None, code, "statement"))

    def pick(self, fits=lambda tensor: True):
        """A recent tensor of the program's float type that `fits`, or None."""
        named = [(line.name, self.values[line.name]) for line in self.tensors()]
        found = [name for name, tensor in named if tensor.dtype == self.dtype and tensor.dim() and fits(tensor)]
        return found[-1 - min(int(self.random.expovariate(0.7)), len(found) - 1)] if found else None

    def tensor(self, rank, channels=(1, 2, 3, 8, 9)):
        """A float tensor: an earlier one, perhaps reshaped, or a new input or constant."""
        if self.chance(0.8) and (name := self.pick(lambda tensor: tensor.dim() == rank)):
            return name
        if self.chance(0.6) and (name := self.pick()):
            extra = len(self.shape(name)) - rank
            return self.let(f"{name}.flatten(0, {extra})" if extra >= 0 else f"{name}[{'None, ' * -extra}]")
        sizes = [self.choice(1, 2, 2, 3) if rank > 2 else self.choice(4, 7, 12), self.choice(*channels)]
        sizes += [self.choice(1, 3, 4, 5, 6, 9) for _ in range(rank - 2)]
        if rank > 2 and self.chance(0.12):  # a line that is too long for a kernel's stack
            sizes = [1, 3, *[2] * (rank - 3), self.choice(400, 1100)]
        shape = ", ".join(f"S({size})" for size in sizes[:rank])
        layout = self.choice("", "", *LAYOUTS)
        name = self.input(f"randn({shape}){layout if rank > 1 else ''}")
        return (
            self.let(self.choice(f"torch.ones_like({name})", f"torch.full_like({name}, 0.3)"))
            if self.chance(0.1)
            else name
        )

    def image(self, rank):
        """For an op with `rank` axes that also takes an image with no batch."""
        return self.tensor(rank + 1 if self.chance(0.2) else rank + 2, channels=(1, 2, 3, 3, 8, 9, 17))

    def like(self, name):
        """A float tensor that broadcasts to `name`."""
        if self.chance(0.5) and (other := self.pick(lambda tensor: tensor.shape == self.shape(name))):
            return other
        sizes = (f"{name}.shape[{dim}]" if self.chance(0.7) else "1" for dim in range(len(self.shape(name))))
        return self.input(f"randn({', '.join(sizes)})")

    def arguments(self, call=FIRST, dtype=None):
        """Inputs for one call. They are the same each time, and no earlier call has touched them."""
        values, fresh = self.run_all(call), namespace(self.dtype) | {"TURN": call.turn}
        for line in self.inputs():
            if line.kind in ("number", "derived"):
                made = eval(line.code, fresh)
            else:
                made = eval(line.code, fresh) if line.kind == "alias" else values[line.name, "at first"]
                made = made.to(dtype) if dtype and made.dtype == self.dtype else made
                made.requires_grad_(line.trained and made.is_floating_point())
            if line.hooked_from is not None and call.turn >= line.hooked_from:
                made.register_hook(lambda gradient: None if gradient is None else gradient * 2)
            fresh[line.name] = made
        return [fresh[line.name] for line in self.inputs()]

    def run_all(self, call=FIRST):
        values = namespace(self.dtype) | {"TURN": call.turn}
        for line in self.lines:
            values["S"] = call.sizes(line.name)
            _run(line, values)
        return values | {"S": int}

    def inputs(self):
        return [line for line in self.lines if line.kind in ("input", "alias", "derived", "number")]

    def source(self):
        body = [
            f"{line.name} = {line.code}" if line.name else line.code for line in self.lines if line not in self.inputs()
        ]
        header = f"def program({', '.join(line.name for line in self.inputs())}):"
        return "\n    ".join([header, *body, f"return [{', '.join(self.outputs)}]"])

    def function(self, dtype=None):
        values = namespace(dtype or self.dtype)
        exec(compile(self.source(), "<generated>", "exec"), values)
        return values["program"]

    def __str__(self):
        options = f"# {self.dtype}, {self.sizes} {[*map(tuple, self.calls)]}, frozen={self.frozen}"
        options += f", cached={self.is_cached}, backward={self.has_backward}, the caller overwrites {self.overwritten}"
        inputs = map(str, self.inputs())
        shapes = " ".join(f"{line.name}{list(self.shape(line.name))}" for line in self.tensors())
        return "\n".join([options, *inputs, f"# {shapes}", self.source()])


def _run(line, values):
    torch.manual_seed(int(line.name[1:]) if line.name else 0)
    if line.name is None:
        return exec(line.code, values)
    result = values[line.name] = eval(line.code, values)
    if line.kind == "input":
        values[line.name, "at first"] = copy.deepcopy(result)  # which keeps its strides
        result.requires_grad_(line.trained and result.is_floating_point())


def generate(random):
    training = random.random() < 0.55
    program = Program(
        random,
        dtype=random.choice([torch.float32, torch.float32, torch.float64]),
        training=training,
        sizes=random.choice(["static"] * 6 + ["dynamic", "dynamic", "automatic", "data-dependent"]),
        frozen=not training and random.random() < 0.12,
        data=random.choice(["tame", "tame", *DATA]),
        has_backward=random.random() < 0.8,
        is_cached=random.random() < 0.25,
    )
    program.dtype = torch.float32 if program.data == "offsets" else program.dtype  # float64 is the judge
    program.values = namespace(program.dtype)
    steps = [OURS] * random.choice([1, 1, 2, 2, 3]) + [GLUE] * random.randint(1, 4)
    if not program.frozen:
        steps += [SURROUNDINGS] * random.choice([0, 0, 1, 2, 3])
    random.shuffle(steps)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for kind in steps:
            for _ in range(5):
                if _attempt(program, random.choice(kind)):
                    break
    results = [line.name for line in program.lines if line.kind in ("value", "python")]
    read = {name for line in program.lines if line.kind == "value" for name in re.findall(r"v\d+", line.code)}
    program.outputs = [name for name in results if name not in read or random.random() < 0.15]
    if training and random.random() < 0.4:
        names = [line.name for line in program.tensors() if line in program.inputs() or line.name in program.outputs]
        program.overwritten = random.sample(names, min(len(names), 3))
    if not program.frozen:
        program.calls = _calls(program)
    return program


def _calls(program):
    calls = [FIRST]
    if program.sizes in ("dynamic", "automatic"):
        giants = [Call(3, line.name) for line in program.inputs() if "S(" in line.code]
        calls += [Call(3), Call(1), *program.random.sample(giants, min(len(giants), 2))]
    if any("TURN" in line.code or line.hooked_from for line in program.inputs()):
        calls += [calls[-1]._replace(giant=None)] * (5 - len(calls))
    return [call._replace(turn=turn) for turn, call in enumerate(calls)]


def _attempt(program, step):
    count = len(program.lines)
    try:
        step(program)
        trained = [v for v in program.values.values() if isinstance(v, torch.Tensor) and v.grad_fn is not None]
        if trained and program.has_backward:  # a write may have spoilt what autograd saved
            sum(v.abs().sum() for v in trained).backward(retain_graph=True)
        return True
    except (RuntimeError, IndexError, ValueError, KeyError, TypeError):
        del program.lines[count:]
        program.values = program.run_all()
        return False
