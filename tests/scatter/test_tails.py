"""Rows that do not fill their last vector, in the C++ kernels."""

import re

import pytest
import torch

from harness.compare import check
from inductor_decomps import SegmentPlan, segment_reduce
from inductor_decomps.scatter.cpu.schedule import StreamRows
from tests.conftest import full, reaches

ROWS, EDGES = 9, 3000
# Between them, these leave every length of tail.
WIDTHS = [*range(4, 16), 17, 34, 51]
has_vectors = torch.backends.cpu.get_cpu_capability() != "DEFAULT"


def problem(shapes, dtype=torch.float32):
    """Small integers, so that every sum is exact. Row 4 is long enough for threads to share it."""
    target = torch.randint(1, ROWS, (EDGES,)).where(torch.rand(EDGES) < 0.5, 4)
    return target, torch.randint(ROWS, (EDGES,)), [torch.randint(-3, 4, (ROWS, *shape)).to(dtype) for shape in shapes]


def reduced(shapes, dtype=torch.float32, reduce="sum", **options):
    target, source, tables = problem(shapes, dtype)
    plan = SegmentPlan(target, ROWS)
    fn = lambda source, *tables: [segment_reduce(x[source], plan, reduce) for x in tables]
    return check(fn, source, *tables, fires="sorted", **options)


def accumulated_lanes(result):
    """The counts that the kernels give when they store to a row's total."""
    stores = r"store_lanes\(tmp\d+, total_buf .*, static_cast<int64_t>\((\d+)L\)\);"
    return {int(count) for kernel in result.kernels for count in re.findall(stores, kernel.source)}


@pytest.mark.parametrize("widths", [[7, 29], pytest.param(WIDTHS, marks=full)])
def test_a_total_takes_its_last_vector_whole(widths):
    lanes = accumulated_lanes(reduced([(width,) for width in widths]))
    assert lanes in ({4}, {8}, {16}) or not has_vectors


@full
@pytest.mark.parametrize(
    ("dtype", "reduce"),
    [
        (torch.float64, "sum"),
        (torch.bfloat16, "max"),
        (torch.float16, "min"),
        (torch.int64, "sum"),
        (torch.int8, "max"),
    ],
)
def test_tails_of_other_types(dtype, reduce):
    reduced([(6,), (21,), (70,)], dtype, reduce)


@full
def test_tails_of_a_dynamic_width():
    target, source, tables = problem([(21,), (7,), (32,), (47,)])
    fn = lambda source, x, plan=SegmentPlan(target, ROWS): segment_reduce(x[source], plan)  # noqa: B008
    check(fn, source, tables[0], also=[(source, x) for x in tables[1:]], fires="sorted", dynamic=True)


def test_a_heads_last_vector_does_not_spill_into_the_next_head():
    target, source, (x,) = problem([(3, 11)])
    plan = SegmentPlan(target, ROWS)
    fn = lambda source, x, weight: segment_reduce(x[source] * weight, plan)
    result = check(fn, source, x, torch.randint(3, (EDGES, 3, 1)).float(), fires="sorted")
    assert accumulated_lanes(result) & {3, 11} or not has_vectors


@pytest.mark.parametrize("widths", [[15], pytest.param(range(9, 24), marks=full)])
@reaches(StreamRows)
def test_a_streamed_tail_leaves_the_next_row_alone(widths):
    target, source, tables = problem([(width,) for width in widths])
    fn = lambda target, *values: [v.new_zeros(ROWS, v.shape[1]).index_add(0, target, v) for v in values]
    check(fn, target, *(x[source] for x in tables), fires="streamed")
