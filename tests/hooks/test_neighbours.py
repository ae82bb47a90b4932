import torch
import torch.nn.functional as F

from tests.support import check, run


def narrow_and_masked(x):
    """Stores rows of five, in every width of element, and reads and writes bools."""
    column = torch.arange(5, device=x.device)
    dtypes = (torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.int32, torch.int64, torch.uint8)
    rows = [torch.where(x > 0.5, (x * 64).floor() + column, 3).to(dtype) for dtype in dtypes]
    return [*rows, *(row > 7 for row in rows)]


def test_stock_loops_beside_our_kernels_get_faster_calls_and_keep_their_values():
    def fn(image, x, mask):
        return F.interpolate(image, scale_factor=3, mode="bilinear"), narrow_and_masked(x), x.sin().masked_fill(mask, 2)

    result = check(fn, torch.rand(1, 1, 4, 4), torch.rand(37, 9)[:, :5], torch.rand(37, 5) > 0.5, fires="linear")
    stock = [kernel.source for kernel in result.kernels if "mix_lines" not in kernel.source]
    is_vectorised = any("at::vec::" in source for source in stock)
    assert any("decomps::store_lanes(" in source for source in stock) == is_vectorised


def test_a_graph_without_our_kernels_is_left_alone():
    kernels = run(lambda x, mask: x.masked_fill(mask, 2), torch.rand(37), torch.rand(37) > 0.5).kernels
    assert kernels and not any("decomps" in kernel.source for kernel in kernels)
