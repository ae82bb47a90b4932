import importlib.util

from .program import ours


def _options(p, rank=2):
    mode = p.choice("bilinear", "bilinear", "bilinear", "nearest", "bicubic" if rank == 2 else "bilinear")
    return f"{mode!r}, {p.choice('zeros', 'zeros', 'border', 'reflection')!r}, {p.chance(0.5)}"


def _grid(p, x, rank=2):
    points = ", ".join(f"S({p.choice(1, 3, 4, 9)})" for _ in range(rank))
    how = p.choice("given", "given", "affine", "flow", "assigned", "stacked")
    if how == "affine":
        theta = p.input(f"randn({x}.shape[0], {rank}, {rank + 1}) / 2", is_tame=True)
        return p.let(f"F.affine_grid({theta}, {x}.shape, align_corners=False)")
    if how == "given":
        grid = p.input(f"grid({x}.shape[0], {points}, {rank})")
        if p.sizes != "data-dependent":
            return grid
        return p.let(f"{grid}[:, {p.input(f'torch.arange({grid}.shape[1]) % 3 != 1')}]")
    flow = p.input(f"grid({x}.shape[0], {rank}, {points})")
    if how == "flow":
        return p.let(f"torch.cat([{flow}[:, :1] / 2, {flow}[:, 1:] / 1.3], 1).movedim(1, -1)")
    if how == "stacked":
        return p.let(f"torch.stack([part * 0.9 for part in {flow}.unbind(1)], -1)")
    grid = p.let(f"({flow} + 0.1).movedim(1, -1)")
    p.do(f"{grid}[..., 0] = {grid}[..., 0] * 0.7")
    return grid


def _sample(p, rank=2):
    x = p.tensor(rank + 2)
    grid, options = _grid(p, x, rank), _options(p, rank)
    return x, f"{grid}, {options}", p.let(f"F.grid_sample({x}, {grid}, {options})")


@ours
def sample(p):
    _sample(p, p.choice(2, 2, 3))


@ours
def validity_mask(p):
    x, where, y = _sample(p)
    p.let(f"{y} * (F.grid_sample(torch.ones_like({x}), {where}) > 0.999)")


@ours
def weighted_sum(p):
    _, where, y = _sample(p)
    byte = lambda: p.input(f"torch.randint(256, {y}[:, :1].shape, dtype=torch.uint8)")
    other = lambda: f"F.grid_sample({p.input(f'randn({y}.shape[0], 8, 4, 5)')}, {where})"
    is_bytes = p.chance(0.25)
    weights = (
        f"{byte()} * {byte()}"
        if is_bytes
        else p.choice(
            lambda: p.like(y),
            lambda: f"{p.like(y)} * {p.like(y)}",
            lambda: f"({other()} * {p.like(y)}[:, :1]).sum(1, keepdim=True)",
        )()
    )
    p.let(f"({y} * {weights}).sum({p.choice(1, -1, (2, 3))}) / {255**2 if is_bytes else 1}")


@ours
def attention(p):
    x = p.tensor(3)
    heads = p.let(f"torch.cat([{x}, {x}.cos()], 2).mT.reshape(2 * len({x}), -1, {x}.shape[1], 1)")
    grid = p.input(f"randn(len({heads}), S(3), 4, 2).tanh()", is_tame=True)
    weights = p.input(f"randn(len({heads}), 1, *{grid}.shape[1:3])")
    sums = p.let(f"(F.grid_sample({heads}, {grid}, {_options(p)}) * {weights}).sum(-1)")
    p.let(f"{sums}.reshape(len({x}), -1, {grid}.shape[1]).mT.contiguous()")


@ours
def mixed_by_a_product(p):
    *_, y = _sample(p)
    weights = p.input(f"randn(*{y}.shape[:2], {y}.shape[3], 1)")
    complex_ = f"torch.view_as_real({y}.to(dtype.to_complex()) @ ({weights} * (1 + 2j)))"
    p.let(p.choice(f"{y} @ {weights}", complex_, f"({y}.double() @ {weights}.double()).to(dtype)"))


@ours
def extra_channel(p):
    x = p.tensor(4)
    where = f"{_grid(p, x)}, {_options(p)}"
    both = p.let(f"F.grid_sample(torch.cat([{x}, torch.ones_like({x}[:, :1])], 1), {where})")
    if p.chance(0.5):
        p.do(f"{both}[:, :-1] -= 0.25")
    p.let(f"{both}[:, :-1] * {both}[:, -1:]")


@ours
def pixel_coordinates(p):
    x = p.tensor(4)
    places = f"torch.stack(torch.meshgrid([torch.arange(n) for n in {x}.shape[2:]], indexing='ij')[::-1])"
    at = p.let(f"{places} + {p.input(f'randn({x}.shape[0], 2, *{x}.shape[2:])', is_tame=True)}")
    if p.chance(0.5):
        for axis, part in enumerate(p.choice(("0", "1"), (":1", "1:"))):
            p.do(f"{at}[:, {part}] = {at}[:, {part}].clone() * 2 / {x}.shape[{3 - axis}] - 1")
        grid = p.let(f"{at}.permute(0, 2, 3, 1)")
    else:
        grid = p.let(f"torch.cat([part / 3 - 1 for part in {at}.permute(0, 2, 3, 1).split(1, -1)], -1)")
    y = p.let(f"F.grid_sample({x}, {grid}, {_options(p)})")
    p.let(p.choice(f"{y} + 1", f"{y}.movedim(1, -1).contiguous()"))


@ours
def joined_samples(p):
    x, where, y = _sample(p)
    other = p.let(f"F.grid_sample({x} * 2, {where})")
    p.let(
        p.choice(
            f"torch.cat([{y}, {y} + 1, {other}], {p.choice(0, 1, 3)})",
            f"torch.cat([{y}.flatten(1), {other}.flatten(1)], 1)",
        )
    )


if importlib.util.find_spec("torchvision"):
    importlib.import_module("torchvision")  # which registers its ops

    @ours
    def roi_align(p):
        x = p.tensor(4)
        items = f"torch.randint({x}.shape[0], (S(5), 1)).to(dtype)"
        boxes = p.input(f"torch.cat([{items}, grid(S(5), 4) * 6 + 4], 1)", trained=False)
        if p.sizes == "data-dependent":
            boxes = p.let(f"{boxes}[{p.input(f'torch.arange({boxes}.shape[0]) % 3 != 1')}]")
        options = f"0.6, {p.choice(1, 3)}, 2, {p.choice(-1, 1, 2)}, {p.chance(0.5)}"
        p.let(f"torch.ops.torchvision.roi_align({x}, {boxes}, {options})")

    @ours
    def deform_conv(p):
        x = p.tensor(4)
        offset, mask = (
            p.input(f"randn({x}.shape[0], {count}, *{x}.shape[2:])", is_tame=count == 6) for count in (6, 3)
        )
        tensors = f"{x}, {p.input(f'randn(4, {x}.shape[1], 3, 1)')}, {offset}, {mask}, {p.input('randn(4)')}"
        p.let(f"torch.ops.torchvision.deform_conv2d({tensors}, 1, 1, 1, 0, 1, 1, 1, 1, True)")
