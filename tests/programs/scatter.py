from .program import ours


def _index(p, rows, count=None):
    """An input, a constant, or one whose length depends on data."""
    if count is None and p.chance(0.15):
        return p.let(p.choice("torch.tensor([0])", "torch.tensor([0, 0, 0])", f"torch.arange({rows})"))
    index = p.input(f"torch.randint({rows}, ({count or f'S({p.choice(1, 3, 20, 90)})'},))")
    if count is None and p.sizes == "data-dependent":
        return p.let(f"{index}[{p.input(f'torch.arange(len({index})) % 3 != 1')}]")
    return p.let(f"{index}.sort().values") if p.chance(0.1) else index


def _scattered(p, base, dim, index, values, in_place=False):
    spread = f"{index}.view(-1, {'1, ' * (len(p.shape(values)) - dim - 1)}).expand_as({values})"
    reduce, end = p.choice("sum", "mean", "amax", "amin"), "_" * in_place
    return base + p.choice(
        f".index_add{end}({dim}, {index}, {values})",
        f".scatter_add{end}({dim}, {spread}, {values})",
        f".scatter_reduce{end}({dim}, {spread}, {values}, {reduce!r}, include_self={p.chance(0.5)})",
        f".index_put{end}(({index},), {values}, True)" if dim == 0 else f".index_add{end}({dim}, {index}, {values})",
    )


def _gathered(p, x, dim):
    index = _index(p, f"{x}.shape[{dim}]")
    return index, p.let(p.choice(f"{x}.index_select({dim}, {index})", f"{x}[{':, ' * dim}{index}]"))


@ours
def gather(p):
    x = p.tensor(p.choice(1, 2, 2, 3), channels=(3, 16))
    if p.chance(0.2):
        return p.let(f"{x}[..., [0]]")
    _, rows = _gathered(p, x, p.choice(0, 0, len(p.shape(x)) - 1))
    if p.chance(0.5):
        p.let(f"{rows} @ {p.input(f'randn({rows}.shape[-1], 4)')}")


@ours
def scatter(p):
    values = p.tensor(p.choice(1, 2, 2, 3), channels=(1, 3, 16))
    dim, rows = p.random.randrange(len(p.shape(values))), p.choice(1, 3, 6, 1500)
    shape = ", ".join(f"S({rows})" if d == dim else f"{values}.shape[{d}]" for d in range(len(p.shape(values))))
    base = p.input(f"randn({shape})")
    index = _index(p, f"{base}.shape[{dim}]", f"{values}.shape[{dim}]")
    if p.chance(0.25):
        p.do(_scattered(p, base, dim, index, values, in_place=True))
        return p.let(f"{base} + 1")
    p.let(_scattered(p, p.choice(base, base, f"torch.zeros_like({base})"), dim, index, values))
    if p.chance(0.3):
        p.do(f"{base}.zero_()")


@ours
def by_element(p):
    x = p.tensor(2)
    index = p.input(f"torch.randint({x}.shape[1], {x}.shape)")
    p.let(p.choice(f"{x}.scatter_add(1, {index}, {x}.cos())", f"{x}.gather(1, {index})"))


@ours
def message_passing(p):
    x = p.tensor(p.choice(2, 2, 3), channels=(3, 8, 16))
    source, messages = _gathered(p, x, 0)
    target = p.let(f"({source} * 7 + 1) % len({x})") if p.chance(0.3) else _index(p, f"len({x})", f"len({source})")
    message = p.choice("{0}", "{0} * {1}", f"({{0}} - {x}[{target}]).tanh()", "{0} * {1}.sigmoid()")
    weight = p.like(messages)
    for _ in range(p.choice(1, 1, 2)):
        messages = p.let(message.format(messages, weight))
        result = p.let(_scattered(p, p.choice(x, f"torch.zeros_like({x})"), 0, target, messages))
        messages = f"{result}[{source}]"
    if p.chance(0.4):
        p.do(
            p.choice(f"{x} += {result}", f"{x}.copy_({result}.detach())", f"{x}.index_add_(0, {target}, {x}[{source}])")
        )
