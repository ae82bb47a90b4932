from .glue import update
from .program import ours


def _index(p, rows, count=None):
    """An input, a constant, or one whose length depends on data."""
    if count is None and p.chance(0.15):
        return p.let(p.choice("torch.tensor([0])", "torch.tensor([0, 0, 0])", f"torch.arange({rows})"))
    rows = p.choice(rows, f"max({rows} - 1, 1)")  # the last row may be unread, or get nothing
    index = p.input(f"torch.randint({rows}, ({count or f'S({p.choice(1, 3, 20, 90)})'},))")
    if count is None and p.sizes == "data-dependent":
        kept = p.input(f"torch.arange(len({index})) % {p.choice('3 != 1', '50 == 0')}")
        return p.let(f"{index}[{kept}]")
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
def hashed_gathers(p):
    slots, hashes = p.choice(2**14, 2**14, 9001), p.input("torch.randint(-99, 99, (S(90),))")
    table, weight = p.input(f"randn({slots}, {p.choice(2, 4, 16)})"), p.input(f"randn(len({hashes}), 1)")
    corners = (f"{table}[({hashes} + {n}) * 2654435761 % {slots}] * ({weight} - {n})" for n in range(p.choice(2, 3)))
    p.let(" + ".join(corners))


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


def functions_of(p, x):
    """Steps that scalar and vector code may round differently."""
    y = p.like(x)
    forms = (
        "{0}.exp()",
        "torch.atan2({0}, {1})",
        "F.silu({0})",
        "{0} * (-{1} * {1}).exp()",
        "{0} * {1} + {1}",
        "{0}.erf()",
    )
    return p.let(p.choice(*forms, "{0}.sin() * {1}", "({0}.abs() + 1).log() - {1}").format(x, y))


@ours
def extreme_of_messages(p):
    x = p.input(f"randn(S(9), {p.choice(1, 2, 3, 4, 5, 16)})")
    source, messages = _gathered(p, x, 0)
    messages, target = functions_of(p, messages), _index(p, f"len({x})", f"len({source})")
    spread = f"{target}[:, None].expand_as({messages})"
    top = p.let(
        f"{x}.scatter_reduce(0, {spread}, {messages}, {p.choice('amax', 'amin')!r}, include_self={p.chance(0.3)})"
    )
    if p.chance(0.3):
        p.let(f"({messages} == {top}[{target}]).to(dtype)")


@ours
def assignment(p):
    x = p.tensor(2, channels=(1, 3, 16))
    index = p.input(f"torch.randperm(len({x}))[: S(3)].clone()")
    rows = p.input(f"randn(len({index}), {x}.shape[1])")
    spread = f"{index}[:, None].expand_as({rows})"
    forms = f"index_put(({index},), {rows})", f"index_copy(0, {index}, {rows})", f"scatter(0, {spread}, {rows})"
    p.let(f"{x}.{p.choice(*forms, f'index_fill(0, {index}, 2)')}")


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


@ours
def batched_graph(p):
    x = p.tensor(3, channels=(3, 6))
    x = x if p.chance(0.3) else p.let(f"{x}[..., :1] * {p.input('randn(9)')}")
    source, target = (p.input(f"torch.randint({x}.shape[1], (len({x}), S(14)))") for _ in range(2))
    wide = lambda index: f"{index}[..., None].expand(-1, -1, {x}.shape[2])"
    rows = p.let(p.choice(f"{x}.gather(1, {wide(source)})", f"{x}[torch.arange(len({x}))[:, None], {source}]"))
    rows = p.let(f"{rows} * {p.like(rows)}") if p.chance(0.5) else rows
    p.let(f"{x}.scatter_reduce(1, {wide(target)}, {rows}, {p.choice('sum', 'mean', 'amax')!r})")


@ours
def last_axis(p):
    x = p.tensor(3, channels=(4, 8))
    cell = p.input(f"torch.randint({x}.shape[2], (len({x}), 1, S(20)))")
    spread = p.let(f"{cell}.expand(-1, {x}.shape[1], -1)")
    weight = p.input(f"randn({cell}.shape)")
    values = p.let(f"{x}.gather(2, {spread}) * ({weight}.sigmoid() / 2)")
    p.let(
        f"{x}.scatter_reduce(2, {spread}.flip(2), {values}, {p.choice('sum', 'mean')!r}, include_self={p.chance(0.5)})"
    )


@ours
def corners(p):
    x, count = p.tensor(3, channels=(8, 9)), p.choice(2, 3, 4)
    x = p.let(f"{x}.repeat(1, 1, {p.choice(3, 300)})")
    splats, total = p.chance(0.5), p.choice(f"torch.zeros_like({x})", x)
    for _ in range(count):
        cell = p.input(f"torch.randint({x}.shape[2], ({p.choice(1, f'len({x})')}, 1, {x}.shape[2]))")
        spread, weight = f"{cell}.expand_as({x})", p.input(f"randn({cell}.shape)")
        if splats:
            total = p.let(f"{total}.scatter_add(2, {spread}, {x} * {weight})")
        else:
            total = p.let(f"{total} + {p.choice(f'{x}.gather(2, {spread})', f'{x}[..., {cell}[0, 0]]')} * {weight}")


@ours
def neighbours_in_planes(p):
    x = p.tensor(3, channels=(8, 16))
    x = p.let(f"{x}.repeat(1, 1, 3)")
    near = p.input(f"torch.randint({x}.shape[2], (len({x}), {x}.shape[2], 3))")
    gathered = f"{x}.gather(2, {near}.flatten(1)[:, None].expand(-1, {x}.shape[1], -1)).unflatten(2, {near}.shape[1:])"
    planes = p.let(p.choice(gathered, f"{x}[:, :, {near}[0]]") + p.choice("", f" - {x}[..., None]"))
    planes = functions_of(p, planes) if p.chance(0.4) else planes
    p.let(planes + p.choice(".sum(-1)", ".mean((0, 3), True)", ".amax(3)", ".min(-1).values", ".sum(1)", "[:, 1:]"))


def _table(p):
    return p.pick(lambda each: each.dim() == 2 and each.shape[1] >= 8) or p.input(f"randn(S(6), {p.choice(8, 16)})")


@ours
def neighbours(p):
    x = _table(p)
    near = p.input(f"torch.randint(len({x}), (len({x}), S(4)))")
    rows = p.let(
        p.choice(f"{x}[{near}]", f"F.embedding({near}, {x}, {p.choice(None, 0)})", f"{x}[{near}] - {x}[:, None]")
    )
    rows = functions_of(p, rows) if p.chance(0.4) else rows
    p.let(rows + p.choice(".sum(1)", ".mean(1, True)", ".amax(1)", ".min(1).values"))


@ours
def by_offsets(p):
    x, lengths = _table(p), p.input("torch.tensor([3, 0, 9, 1, 7])")
    index = p.input(f"torch.randint(len({x}), (20,))")
    if p.chance(0.4):
        return p.let(
            f"torch.segment_reduce({x}[{index}], {p.choice('sum', 'mean', 'max')!r}, lengths={lengths}, initial=0)"
        )
    mode = p.choice("sum", "sum", "mean", "max")
    weights = p.input("randn(20)") if mode == "sum" and p.chance(0.5) else None
    options = f"mode={mode!r}, per_sample_weights={weights}, padding_idx={p.choice(None, 0)}"
    p.let(f"F.embedding_bag({index}, {x}, {lengths}.cumsum(0) - {lengths}, {options})")


@ours
def edge_layer(p):
    x = _table(p)
    source = _index(p, f"len({x})", p.choice(None, "S(40)", "S(90)"))
    target, e = _index(p, f"len({x})", f"len({source})"), p.input(f"randn(len({source}), 3)")
    a, b = f"{x}[{source}]", f"{x}[{target}]"
    outer = f"torch.einsum('ec,em->ecm', {a}, {e}).flatten(1)"
    messages = p.let(
        p.choice(
            f"torch.cat([{b}, {a} - {b}], 1)",
            f"torch.cat([{a}, {e}], 1)",
            f"2 * {a} + {b}",
            f"{a} - {b}",
            a,
            f"(lambda rows: rows[:, :3] * rows[:, -3:])({a})",
            f"{a} - {b}.sin().sum(0)",
            f"torch.cat([{a}, {outer}], 1)",
        )
    )
    if p.chance(0.7):
        weight, bias = p.input(f"randn(9, {messages}.shape[1])"), p.input("randn(9)") if p.chance(0.5) else None
        messages = p.let(f"F.linear({messages}, {weight}, {bias})" + p.choice("", ".tanh()"))
    result = p.let(_scattered(p, f"{messages}.new_zeros(len({x}), {messages}.shape[1])", 0, target, messages))
    if p.chance(0.3):
        p.do(f"{x}.mul_({result}.detach()[:, :1].cos())")


@ours
def few_rows(p):
    base = p.input("randn(S(1100), 16)", trained=p.chance(0.3))
    for _ in range(p.choice(1, 2, 3)):
        index = _index(p, f"len({base})")
        given, step = p.input(f"randn(len({index}), 16)"), p.choice(".sin()", " * 0.5", " * 0.5")
        values = p.choice(given, f"{base}[{index}]{step}")
        values = p.let(values) if p.chance(0.7) and "[" in values else values
        for _ in range(p.choice(0, 1, 2)):
            if p.chance(0.7):
                p.do(p.choice(update(p, base), f"{base}[:500] = 0", f"{base}[0] = 1"))
            else:
                p.let(f"{base}.clone()")
        if p.chance(0.6):
            p.do(f"{base}.index_add_(0, {index}, {values})")
        else:
            base = p.let(f"{base}.index_add(0, {index}, {values})")
    p.let(f"{base}[:9] + 1")


@ours
def sum_of_scatters(p):
    """Each has its own magnitude, and one row may take nearly all of its edges."""
    terms = []
    for _ in range(p.choice(2, 3)):
        count, scale = p.choice(1, 40, 3000), p.choice(4e-4, 1, 1e4)
        index = p.input(f"torch.randint({p.choice(1, 3000)}, ({count},))")
        values = p.input(f"randn({count}, 8).abs() * {scale}", is_tame=True)
        terms.append(f"{values}.new_zeros(3000, 8).index_add(0, {index}, {values})")
    p.let(" + ".join(terms))


@ours
def from_planes(p):
    x = p.tensor(3, channels=(8, 9))
    weights = p.input(f"randn(len({x}), 1, 3, {x}.shape[2])")
    planes = p.let(p.choice(f"{x}[:, :, None] * {weights}", f"{x}[:, :, None]"))
    rows = p.let(f"{planes}.movedim(1, -1).flatten(0, 2)")
    if p.chance(0.5):
        p.let(_scattered(p, p.input(f"randn(S(7), {rows}.shape[1])"), 0, _index(p, 7, f"len({rows})"), rows))
    else:
        near = p.input(f"torch.randint(len({rows}), (3, len({rows})))")
        p.let(f"({rows}[{near}].mT * {p.input(f'randn(3, 1, len({rows}))')}).sum({p.choice(0, 1, (0, 2))})")


@ours
def position_bias(p):
    table, index = p.input("randn(S(6), 2)"), p.input("torch.randint(6, (S(5), 8))")
    p.let(f"{p.input(f'randn(3, 2, *{index}.shape)')} + {table}[{index}].permute(2, 0, 1)")


@ours
def sparse_product(p):
    x, matrix = p.input(f"randn(10, {p.choice(1, 3, 16)})"), f"MATRIX.with_values({p.input('randn(24)')})"
    x = functions_of(p, x) if p.chance(0.5) else x
    scores = f"torch.sparse.softmax(torch.sparse.sampled_addmm({matrix}, {x}, {x}.T), 1)"
    reduced = f"torch.sparse.mm({matrix}, {x}, {p.choice('mean', 'amax', 'amin')!r})"
    p.let(p.choice(f"{matrix} @ {x}", f"{x}.T @ {matrix}", f"{scores} @ {x}", reduced))


@ours
def by_torch_scatter(p):
    values = p.tensor(p.choice(1, 2, 2), channels=(1, 3, 16))
    values, index = functions_of(p, values) if p.chance(0.5) else values, _index(p, 5, f"len({values})")
    if p.chance(0.3):
        offsets = f"torch.searchsorted({index}.sort().values, torch.arange(6))"
        return p.let(f"torch_scatter.segment_csr({values}, {offsets}, reduce={p.choice('sum', 'mean', 'max')!r})")
    name = p.choice("mean", "max", "min", "softmax", "log_softmax", "logsumexp")
    p.let(f"torch_scatter.scatter_{name}({values}, {index}, 0, dim_size=5)" + "[0]" * (name in ("max", "min")))
