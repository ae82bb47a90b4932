"""What surrounds our ops in a program."""

from .program import glue


def any_tensor(p):
    return p.pick() or p.tensor(p.choice(2, 4))


def _plain_inputs(p):
    return [line for line in p.inputs() if line.kind in ("input", "alias")]


def _dim(p, x):
    return p.random.randrange(len(p.shape(x)))


@glue
def pointwise(p):
    x = any_tensor(p)
    p.let(
        p.choice(
            "{}.sin()", "{}.relu()", "{} * 0.5 + 1", "{}.tanh()", "{} / 3", "-{}", "{}.clone()", "{}.sigmoid()"
        ).format(x)
    )


@glue
def binary(p):
    x = any_tensor(p)
    y = p.like(x)
    p.let(p.choice(f"{x} * {y}", f"{x} + {y}", f"{y} - {x}", f"torch.where({y} > 0.1, {x}, 0.5)", f"{x} * ({y} > 0.1)"))


@glue
def view(p):
    x = any_tensor(p)
    d, before = (dim := _dim(p, x)), ":, " * dim
    views = [
        f".transpose({d}, -1)",
        f"[{before}1:]",
        f"[{before}::2]",
        f"[{before}:-1]",
        f".flip({d})",
        f".flatten({d})",
    ]
    views += [
        f".select({d}, 0)",
        f".chunk(2, {d})[-1]",
        f".narrow({d}, 0, 1).expand_as({x})",
        f".movedim({d}, 0).contiguous()",
    ]
    p.let(x + p.choice(*views))


@glue
def join(p):
    x = any_tensor(p)
    d, before = (dim := _dim(p, x)), ":, " * dim
    other = f"{p.like(x)}.expand_as({x})"
    joins = [f"torch.cat([{x}, {other}], {d})", f"torch.cat([{other}.relu(), {x} * 2], {d})", f"F.pad({x}, (1, 2))"]
    joins += [f"torch.cat([{x}[{before}:1] / 2, {x}[{before}1:] / 3], {d})", f"torch.stack([{x}, {other}], {d})"]
    p.let(p.choice(*joins, f"{x}.roll(1, {d})"))


@glue
def cast(p):
    x = any_tensor(p)
    casts = [f"{x}.double().to(dtype)", f"({x} * 3.3 + 0.37).to(torch.int32).to(dtype)", f"({x} > 0.2).to(dtype)"]
    p.let(p.choice(*casts, f"torch.view_as_real({x}.to(dtype.to_complex()) * (1 + 2j)).sum(-1)", f"{x}.detach()"))


@glue
def reduction(p):
    x = any_tensor(p)
    d, keep = _dim(p, x), p.choice(True, True, False)
    reductions = [f"sum({d}, {keep})", f"mean({d}, {keep})", f"amax({d}, {keep})", f"softmax({d})", f"cumsum({d})"]
    p.let(f"{x}.{p.choice(*reductions, f'log_softmax({d})')}")


@glue
def extreme_of_a_function(p):
    x = any_tensor(p)
    y = p.let(p.choice("F.silu({})", "{}.exp()", "{}.sin()", "{}").format(x))
    p.let(y + p.choice(f".amax({_dim(p, x)})", ".amin(-1)", ".max()[None]"))


@glue
def product(p):
    x = any_tensor(p)
    weight = p.input(f"randn({x}.shape[-1], S({p.choice(1, 2, 9)})) / 3")
    p.let(f"{x} @ {weight}")


@glue
def constant(p):
    x = any_tensor(p)
    ramp = f"torch.arange({x}.shape[-1], dtype=dtype)"
    p.let(p.choice(f"{x} * torch.tensor([1.5], dtype=dtype)", f"{x} + {ramp} / 7", f"torch.ones_like({x})"))


def update(p, x):
    before, y = ":, " * _dim(p, x), p.like(x)
    updates = [f"{x}.mul_(2)", f"{x}.zero_()", f"{x}.add_({y}.sin())", f"{x}.copy_({y}.detach() + 1)"]
    return p.choice(*updates, f"{x}[{before}:1] *= 2", f"{x}[{before}-1] = 0.25", f"{x}[{before}1:].add_(1)")


@glue
def update_in_place(p):
    p.do(update(p, any_tensor(p)))


@glue
def update_an_input(p):
    line = p.choice(*_plain_inputs(p))
    if p.values[line.name].dtype == p.dtype:
        p.do(f"with torch.no_grad(): {update(p, line.name)}" if line.trained else update(p, line.name))
    else:
        p.do(f"{line.name}.copy_({line.name}.flip(0))")


@glue
def without_gradient(p):
    x = any_tensor(p)
    y = p.let(f"{x}.detach() * 2")
    p.do(f"with torch.no_grad(): {y} += {x}.cos()")


@glue
def aliased_input(p):
    line = p.choice(*(line for line in _plain_inputs(p) if not line.trained))
    alias = p.input(line.name + p.choice("", "[:1]", "[:]"), False, "alias")
    p.let(f"{alias} * 2")


@glue
def select_by_data(p):
    if p.sizes != "data-dependent":
        raise ValueError("not in this program")
    x = any_tensor(p)
    p.let(f"{x}[{p.input(f'torch.arange({x}.shape[0]) % 3 != 1')}]")
