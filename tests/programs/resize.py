from .program import ours


def _resize(p):
    rank = p.choice(1, 2, 2, 2, 3)
    x = p.tensor(rank + 2)
    if p.chance(0.15):
        dim = p.choice(0, 2)
        x = p.let(f"{x}.movedim({dim}, -1).contiguous().movedim(-1, {dim})")
    modes = [
        "nearest",
        "nearest-exact",
        *[("linear", "bilinear", "trilinear")[rank - 1]] * 3,
        *["bicubic"] * (rank == 2),
    ]
    mode, size = p.choice(*modes), [p.choice(1, 2, 5, 11) for _ in range(rank)]
    options = p.choice(f"size={size}", "scale_factor=2", f"size=[n + 3 for n in {x}.shape[2:]]")
    if "nearest" not in mode:
        align, antialias = p.chance(0.3), rank == 2 and p.chance(0.3)
        # Eager's antialiased kernel is wrong for a width of 1.
        options += f", align_corners={align}, antialias={antialias and size[-1] > 1}"
    return p.let(f"F.interpolate({x}, mode={mode!r}, {options})")


@ours
def resize(p):
    _resize(p)


@ours
def cropped(p):
    y = _resize(p)
    p.let(p.choice(f"{y}[..., 1:]", f"({y} * {p.like(y)})[:, :, :-1]", f"{y}.sin()[..., -3:-1]"))


@ours
def sliced(p):
    y = _resize(p)
    p.let(p.choice(f"{y}[0].sum(0)", f"{y}[:, 1:].logsumexp(1)", f"{y}.softmax(1)[:, -1] * 2", f"{y}[-1] - {y}[0]"))


@ours
def labels(p):
    y = _resize(p)
    p.let(p.choice(f"{y}.argmax(1)", f"{y}.max(1, keepdim=True)[1]") + ".to(dtype)")


@ours
def pooled(p):
    rank = p.choice(1, 2, 3)
    x, size = p.tensor(rank + 2), [p.choice(1, 2, 7, 17) for _ in range(rank - 1)] + [p.choice(3, 40)]
    p.let(p.choice(f"F.interpolate({x}, {size}, mode='area')", f"F.adaptive_avg_pool{rank}d({x}[0], {size})"))


@ours
def joined(p):
    y = _resize(p)
    parts = p.choice(f"{y}, {p.like(y)}.expand_as({y})", f"{y}[:, :1].detach(), {y}", f"{y}.new_ones({y}.shape), {y}")
    p.let(f"torch.cat([{parts}], {p.choice(0, 1, 1, -1)})")


@ours
def reduced(p):
    rank = p.choice(1, 2, 2, 3)
    x, mode = p.tensor(rank + 2, channels=(2, 3, 9)), ("linear", "bilinear", "trilinear")[rank - 1]
    y = p.let(f"F.interpolate({x}, scale_factor={p.choice(2, 3)}, mode={p.choice(mode, mode, 'nearest')!r})")
    labels = p.input(f"torch.randint({y}.shape[1], ({y}.shape[0], *{y}.shape[2:]))")
    options = f"reduction={p.choice('mean', 'sum', 'none')!r}, label_smoothing={p.choice(0.0, 0.2)}, ignore_index=1"
    hit = f"F.one_hot({labels}, {y}.shape[1]).movedim(-1, 1)"
    p.let(
        p.choice(
            f"F.cross_entropy({y}, {labels}, {options})",
            f"({y}.softmax(1) * {hit}).flatten(2).sum(-1)",
            f"({y} * {p.like(y)}).logsumexp(1)",
            f"({y}.sigmoid() - {p.like(y)}).square().mean()",
            f"{y}.movedim(1, -1).log_softmax(-1).mean(-1)",
            f"{y}.gather(1, {labels}[:, None]) + {y}.tanh().sum(1, keepdim=True)",
        )
    )


@ours
def over_scales(p):
    x, step = p.tensor(4, channels=(2, 3, 9)), p.choice("", "", ".softmax(1)", ".flip(-1)")
    images = [x, p.choice(f"{x}[..., ::2]", f"{x}.detach().cos()"), f"{x}.mT"]
    parts = [p.let(f"F.interpolate({each}, (11, 17), mode='bilinear'){step}") for each in images]
    total = p.choice(" + ".join(parts), f"torch.stack([{', '.join(parts)}]).mean(0)")
    p.let(f"({total})" + p.choice(".logsumexp(1)", "[0].amax(0)", ".square().mean()"))


@ours
def splines(p):
    rank, mode = p.choice(1, 2, 3), p.choice("constant", "grid-constant", "nearest", "mirror", "reflect", "grid-wrap")
    x, options = p.tensor(rank + 1), f"order={p.choice(1, 3)}, mode={mode!r}, cval=0.5"
    if p.chance(0.5):
        zoom = [1, *(p.choice(0.7, 1.5, 2.3) for _ in range(rank))]
        p.let(f"ndimage.zoom({x}, {zoom}, {options}, grid_mode={p.chance(0.5)})")
    else:
        at = p.input(f"grid({rank}, S(3), 5) * 4 + 2")
        p.let(f"ndimage.map_coordinates({x}, {at}, {options})")


def _wide_image(p, rank):
    """A filter leaves short lines to stock."""
    x = p.tensor(rank + 2, channels=(1, 2, 3, 9))
    return p.let(f"torch.cat([{x} / n for n in range(1, 8)], -1)") if p.chance(0.8) else x


@ours
def window_means(p):
    rank, kernel = p.choice(1, 2, 2, 3), p.choice(2, 3, 3, 4)
    x = _wide_image(p, rank)
    x = p.choice(x, x, f"F.pad({x}, {[1] * 2 * rank}, {p.choice('reflect', 'replicate', 'circular', 'constant')!r})")
    how = f"{p.choice(1, 1, 2, 3)}, {p.choice(0, 1)}, ceil_mode={p.chance(0.3)}, count_include_pad={p.chance(0.5)}"
    p.let(f"F.avg_pool{rank}d({x}, {kernel}, {how})")


@ours
def blurred(p):
    x, taps = _wide_image(p, 2), p.input(f"randn({p.choice(2, 3, 5)})", is_tame=True)
    kernel = p.choice(f"torch.outer({taps}, {taps})", f"{taps}[None]", f"{taps}.new_ones(3, 3) / 9")
    kernel = f"({kernel}).detach().expand({x}.shape[1], 1, -1, -1)"
    widths = [p.choice(0, 1, 2) for _ in range(4)]
    padded = p.choice(x, f"F.pad({x}, {widths}, {p.choice('reflect', 'replicate', 'circular', 'constant')!r})")
    convolution = p.choice("conv2d", "conv2d", "conv_transpose2d")
    p.let(f"F.{convolution}({padded}, {kernel}, None, {p.choice(1, 1, 2)}, {p.choice(0, 0, 1)}, groups={x}.shape[1])")
