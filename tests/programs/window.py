from .program import ours
from .scatter import functions_of


@ours
def padded(p):
    rank = p.choice(1, 2, 2, 3)
    x, widths = p.image(rank), [p.choice(0, 1, 1, 1, 2, 2, 3, -1) for _ in range(2 * rank)]
    if p.chance(0.3):
        x = p.let(f"({x} - {p.like(x)}) / 3")
    y = p.let(f"F.pad({x}, {widths}, mode={p.choice('reflect', 'replicate', 'circular')!r})")
    if p.chance(0.2):
        p.do(f"{y}.relu_()")


def _how(p):
    kernel, stride = p.choice(1, 2, 2, 3, 3, 5, 40), p.choice(1, 1, 2, 2, 3, 7, 10**9)
    return f"{kernel}, stride={stride}, padding={p.choice(0, 0, 1)}, dilation={p.choice(1, 1, 2)}"


def _wide_image(p, rank):
    x = p.image(rank)
    return p.let(f"torch.cat([{x}, {x}.flip(-1) / 2, {x} / 3], -1)") if p.chance(0.4) else x


@ours
def max_pooled(p):
    rank = p.choice(1, 2, 2, 2, 3, 3)
    x, sizes = _wide_image(p, rank), [p.choice(1, 2, 3, 4) for _ in range(rank)]
    plain = f"F.max_pool{rank}d({x}, {_how(p)}, ceil_mode={p.chance(0.3)}"
    call = p.choice(plain, f"F.adaptive_max_pool{rank}d({x}, {sizes}")
    p.let(call + p.choice(")", ")", ")", ").view(-1)", ", return_indices=True)[1]"))


@ours
def many_small_planes(p):
    x = p.let(f"torch.cat([{(y := p.image(2))}, {y} / 2, {y}.flip(-1), -{y}], 1).repeat(1, 4, 4, 1)")
    pools = (f"F.{kind}_pool2d({x}, {p.choice(2, 3)}, {p.choice(1, 2)}, 1)" for kind in ("max", "avg"))
    p.let(p.choice(*pools, f"F.pad({x}, [1] * 4, 'replicate')", f"F.interpolate({x}, (5, 7), mode='bilinear')"))


@ours
def peaks(p):
    heat = functions_of(p, p.image(2))
    pooled = p.choice(f"F.max_pool2d({heat}, 3, 1, 1)", f"F.adaptive_max_pool2d({heat}, 1)")
    p.let(f"({heat} == {pooled}).to(dtype)")


@ours
def unfolded(p):
    x, how = _wide_image(p, 2), _how(p)
    along = f"{x}.unfold({p.choice(1, -1)}, {p.choice(1, 2, 3, 40)}, {p.choice(1, 2, 4, 40)}).sin()"
    p.let(p.choice(f"F.unfold({x}, {how})", f"F.fold(F.unfold({x}, {how}).sin(), {x}.shape[-2:], {how})", along))


@ours
def overlap_and_add(p):
    frames = p.input(f"randn({p.choice('', 'S(2), ')}9, S(12), 2)", is_tame=True)
    p.let(f"torch.istft(torch.view_as_complex({frames}), 16, 4, window=torch.hann_window(16, dtype=dtype))")
