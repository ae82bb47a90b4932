"""Writes a random program a line at a time, running each in eager to learn its shapes and drop what eager refuses."""

import copy
import itertools
import re
import warnings
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
import torch.nn.functional as F

from inductor_decomps import ndimage, torch_scatter
from inductor_decomps.sparse import Matrix

OURS, GLUE = [], []
MOST_ELEMENTS = 30_000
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


def with_holes(tensor):
    """A NaN or an infinity in its last row, which indices often leave unread."""
    tensor[(-1,) * min(tensor.dim(), 1 + tensor.numel() % 2)] = [torch.nan, torch.inf, -torch.inf][len(tensor) % 3]
    return tensor


def namespace(dtype):
    floats = {"randn": lambda *shape: torch.randn(*shape, dtype=dtype), "dtype": dtype, "with_holes": with_holes}
    grid = lambda *shape: torch.rand(*shape, dtype=dtype) * 2.4 - 1.2
    modules = {"torch": torch, "F": F, "torch_scatter": torch_scatter, "ndimage": ndimage}
    return {"S": int, "grid": grid, "MATRIX": MATRIX, **modules, **floats}


class Call(NamedTuple):
    """`S(n)` in an input's expression is a size that differs between the calls of a dynamic program."""

    growth: int = 0
    giant: str | None = None  # the input whose first such size is a hundred times larger

    def sizes(self, name):
        factors = itertools.chain([100] * (name == self.giant), itertools.repeat(1))
        return lambda n: (n + self.growth * (n > 1)) * next(factors)


FIRST = Call()


@dataclass
class Line:
    name: str | None
    code: str
    kind: str  # "input", "alias" (an input that is a view of another), "value" or "statement"
    trained: bool = False


@dataclass
class Program:
    random: object
    dtype: torch.dtype
    training: bool
    sizes: str  # "static", "dynamic" or "data-dependent"
    frozen: bool  # whether the second input on are a module's buffers, under `freezing`
    data: str = "tame"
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
        if line.name and not 0 < self.values[line.name].numel() <= MOST_ELEMENTS:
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

    def do(self, code):
        self._add(Line(None, code, "statement"))

    def pick(self, fits=lambda tensor: True):
        """A recent tensor of the program's float type that `fits`, or None."""
        named = [(line.name, self.values[line.name]) for line in self.lines if line.name]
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
        shape = ", ".join(f"S({size})" for size in sizes[:rank])
        layout = self.choice(
            "", "", ".movedim(1, -1).contiguous().movedim(-1, 1)", ".repeat_interleave(2, -1)[..., 1::2]"
        )
        name = self.input(f"randn({shape}){layout if rank > 1 else ''}")
        return (
            self.let(self.choice(f"torch.ones_like({name})", f"torch.full_like({name}, 0.3)"))
            if self.chance(0.1)
            else name
        )

    def like(self, name):
        """A float tensor that broadcasts to `name`."""
        if self.chance(0.5) and (other := self.pick(lambda tensor: tensor.shape == self.shape(name))):
            return other
        sizes = (f"{name}.shape[{dim}]" if self.chance(0.7) else "1" for dim in range(len(self.shape(name))))
        return self.input(f"randn({', '.join(sizes)})")

    def arguments(self, call=FIRST, dtype=None):
        """Inputs for one call. They are the same each time, and no earlier call has touched them."""
        values, fresh = self.run_all(call), namespace(self.dtype)
        for line in self.inputs():
            made = eval(line.code, fresh) if line.kind == "alias" else values[line.name, "at first"]
            made = made.to(dtype) if dtype and made.dtype == self.dtype else made
            fresh[line.name] = made.requires_grad_(line.trained and made.is_floating_point())
        return [fresh[line.name] for line in self.inputs()]

    def run_all(self, call=FIRST):
        values = namespace(self.dtype)
        for line in self.lines:
            values["S"] = call.sizes(line.name)
            _run(line, values)
        return values | {"S": int}

    def inputs(self):
        return [line for line in self.lines if line.kind in ("input", "alias")]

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
        options = (
            f"# {self.dtype}, {self.sizes} {self.calls}, frozen={self.frozen}, the caller overwrites {self.overwritten}"
        )
        inputs = (f"# {line.name} = {line.code}{', trained' * line.trained}" for line in self.inputs())
        shapes = " ".join(f"{line.name}{list(self.shape(line.name))}" for line in self.lines if line.name)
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
        sizes=random.choice(["static"] * 6 + ["dynamic", "dynamic", "data-dependent"]),
        frozen=not training and random.random() < 0.12,
        data=random.choice(["tame", "tame", *DATA]),
    )
    program.dtype = torch.float32 if program.data == "offsets" else program.dtype  # float64 is the judge
    program.values = namespace(program.dtype)
    steps = [OURS] * random.choice([1, 1, 2, 2, 3]) + [GLUE] * random.randint(1, 4)
    random.shuffle(steps)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for kind in steps:
            for _ in range(5):
                if _attempt(program, random.choice(kind)):
                    break
    results = [line.name for line in program.lines if line.kind == "value"]
    read = {name for line in program.lines if line.kind == "value" for name in re.findall(r"v\d+", line.code)}
    program.outputs = [name for name in results if name not in read or random.random() < 0.15]
    if training and random.random() < 0.4:
        names = [*(line.name for line in program.inputs()), *program.outputs]
        program.overwritten = random.sample(names, min(len(names), 3))
    if program.sizes == "dynamic" and not program.frozen:
        giants = [Call(3, line.name) for line in program.inputs() if "S(" in line.code]
        program.calls += [Call(3), *random.sample(giants, min(len(giants), 2))]
    return program


def _attempt(program, step):
    count = len(program.lines)
    try:
        step(program)
        trained = [v for v in program.values.values() if isinstance(v, torch.Tensor) and v.grad_fn is not None]
        if trained:  # a write may have spoilt what autograd saved
            sum(v.abs().sum() for v in trained).backward(retain_graph=True)
        return True
    except (RuntimeError, IndexError, ValueError, KeyError):
        del program.lines[count:]
        program.values = program.run_all()
        return False
