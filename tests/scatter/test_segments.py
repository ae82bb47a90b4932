"""Plans that the user holds."""

import copy
import io
import pathlib
import pickle

import pytest
import torch
import torch.nn.functional as F

from harness.compare import assert_matches, check, eager
from inductor_decomps import SegmentPlan, decisions, segment_reduce
from tests.conftest import full, full_on, quick
from tests.programs.compare import compiling
from tests.scatter.support import NODES, plans_made, sorting

STORED = pathlib.Path(__file__).parent / "stored"


def by_loop(values, index, reduce):
    function = {"sum": torch.sum, "mean": torch.mean, "amax": torch.amax, "amin": torch.amin, "prod": torch.prod}[
        reduce
    ]
    groups = [values[index == row] for row in range(NODES)]
    return torch.stack([function(group, 0) if len(group) else values.new_zeros(values.shape[1:]) for group in groups])


@pytest.mark.parametrize(
    ("reduce", "source"),
    [
        ("sum", "index"),
        *(
            pytest.param(*case, marks=full)
            for case in [("mean", "offsets"), ("amax", "index"), ("amin", "sorted"), ("prod", "offsets")]
        ),
    ],
)
@full_on("triton")
def test_a_held_plan(target, reduce, source):
    index = torch.randint(1, NODES - 1, (30,))
    index = index if source == "index" else index.sort().values
    held = index.cuda() if target == "cuda" else index.clone()
    if source == "offsets":
        plan = SegmentPlan.from_offsets(F.pad(held.bincount(minlength=NODES).cumsum(0), (1, 0)))
    else:
        plan = SegmentPlan(held, NODES, is_sorted=source == "sorted")
    held.zero_()  # the plan has its own copy
    values, reference = (
        torch.randn(30, 16, requires_grad=True),
        lambda v: by_loop(v.relu() + (reduce == "prod"), index, reduce),
    )
    fn = lambda v: segment_reduce(v.relu() + (reduce == "prod"), plan, reduce)
    result = check(fn, values, reference=reference, fires="held plan", **sorting(target))
    assert plans_made(result) == 0
    assert result.decisions[0].file == __file__
    assert_matches(eager(fn, [values], device=held.device), eager(reference, [values]))


@full
def test_a_held_plan_along_another_dimension_under_stock_compile():
    index, values = torch.randint(NODES, (30,)), torch.randn(4, 30)
    compiled = torch.compile(lambda v, plan: segment_reduce(v, plan, dim=-1), fullgraph=True)
    assert_matches([compiled(values, SegmentPlan(index, NODES))], [by_loop(values.T, index, "sum").T])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: SegmentPlan(torch.tensor([1, 0]), is_sorted=True), ValueError, "declared sorted"),
        (lambda: SegmentPlan(torch.tensor([0, 3]), 3), IndexError, "index 3 is out of range"),
        (lambda: SegmentPlan(torch.tensor([0, -1])), IndexError, "index -1 is out of range"),
        (lambda: SegmentPlan(torch.tensor([0.0])), ValueError, "int32 or int64"),
        (lambda: SegmentPlan.from_offsets(torch.tensor([0, 3, 2])), ValueError, "never decrease"),
        (lambda: SegmentPlan.from_offsets(torch.tensor([1, 3])), ValueError, "start at 0"),
        (lambda: segment_reduce(torch.ones(3), SegmentPlan(torch.tensor([0]))), ValueError, "plan is for 1 values"),
        (lambda: segment_reduce(torch.ones(1), SegmentPlan(torch.tensor([0])), "add"), ValueError, "sum, mean"),
    ],
)
def test_a_false_plan_is_an_error(call, error, message):
    with pytest.raises(error, match=message):
        call()


@quick
def test_plans_stored_by_version_1_still_load():
    pickled, saved = (
        pickle.loads((STORED / "plan_v1.pickle").read_bytes()),
        torch.load(STORED / "plans_v1.pt"),
    )
    values = torch.tensor([1.0, 2, 4, 8, 16])
    assert segment_reduce(values, pickled).tolist() == [18, 0, 5, 8, 0]
    assert segment_reduce(values, saved["unsorted"]).tolist() == [18, 0, 5, 8, 0]
    assert segment_reduce(values, saved["sorted"]).tolist() == [3, 0, 28]


class Pool(torch.nn.Module):
    def __init__(self, index):
        super().__init__()
        self.plan, self.scale = SegmentPlan(index, NODES), torch.nn.Parameter(torch.ones(()))

    def forward(self, values, plan=None):
        return segment_reduce(values * self.scale, self.plan if plan is None else plan, "max")


def reloaded(thing, **options):
    torch.save(thing, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), **options)


@quick
def test_a_plan_moves_copies_and_loads_as_torchs_objects_do():
    index, values = torch.randint(NODES, (30,)), torch.randn(30, 4)
    pool, want = Pool(index), by_loop(values, index, "amax")
    assert ("on meta" in repr(pool.plan.to("meta")), "on cpu" in repr(pool.plan)) == (True, True)
    assert list(pool.state_dict()) == ["scale"]
    for plan in (
        reloaded(pool.plan),
        copy.deepcopy(pool).type(torch.float16).plan,
        reloaded(pool, weights_only=False).plan,
    ):
        assert torch.equal(pool(values, plan), want)
    assert "on meta" in repr(reloaded(pool.plan, map_location="meta"))
    assert pool.to("meta")(values.to("meta")).shape == want.shape


@quick
@pytest.mark.parametrize(
    "damage",
    [
        lambda plan: plan._offsets[1:].add_(1),
        lambda plan: plan._order.fill_(99),
        lambda plan: plan._index.fill_(-1),
        lambda plan: setattr(plan, "_order", None),
        lambda plan: setattr(plan, "_offsets", "text"),
        lambda plan: setattr(plan, "_offsets", plan._offsets[:0]),
    ],
)
def test_a_damaged_plan_raises_on_loading(damage):
    damage(plan := SegmentPlan(torch.tensor([2, 0, 2, 1])))
    with pytest.raises(ValueError, match="damaged"):
        reloaded(plan)


@pytest.mark.parametrize("strict", [False, True])
def test_export_takes_a_plan_as_an_attribute_and_as_an_input(strict):
    (first, second), values = torch.randint(NODES, (2, 30)), torch.randn(30, 4)
    holding = torch.export.export(Pool(first), (values,), strict=strict)
    given = torch.export.export(Pool(first), (values, SegmentPlan(first, NODES)), strict=strict)
    assert "inductor_decomps" not in str(holding.graph) + str(given.graph)
    assert torch.equal(holding.module()(values), by_loop(values, first, "amax"))
    assert torch.equal(given.module()(values, SegmentPlan(second, NODES)), by_loop(values, second, "amax"))


@pytest.mark.parametrize("is_attribute", [False, True])
def test_a_new_plan_for_each_batch_compiles_nothing(is_attribute):
    pool = Pool(torch.tensor([1, 0]))
    compiled = torch.compile(pool, backend="inductor_decomps", fullgraph=True)
    with compiling("references"), decisions.collected() as made:
        for step, count in enumerate((30, 41, 52, 63)):
            index, values = torch.randint(NODES, (count,)), torch.randn(count, 16)
            plan = SegmentPlan(index, NODES + step)
            pool.plan = plan if is_attribute else pool.plan
            with torch._dynamo.config.patch(error_on_recompile=step > 1):  # the second call makes the sizes dynamic
                assert torch.equal(
                    compiled(values, None if is_attribute else plan)[:NODES], by_loop(values, index, "amax")
                )
    assert any("held plan" in decision.detail for decision in made)


def sorted_plan():
    """Rows that are empty, short and long."""
    return SegmentPlan.from_offsets(torch.tensor([0, 0, 5, 1500, 1530, 4000, 4000, 4003]))


@pytest.mark.parametrize("dtype", [torch.int32, pytest.param(torch.int64, marks=full)])
def test_a_gather_in_the_plans_order_is_checked(dtype):
    plan, x, edges = sorted_plan(), torch.randn(50, 16).double(), torch.randint(-50, 50, (2, 4003), dtype=dtype)
    fn = lambda x, edges: segment_reduce(x[edges[1]], plan)
    check(fn, x, edges, fires="held plan")
    compiled = torch.compile(fn, backend="inductor_decomps")
    for place, bad in zip((0, 700, 1510, 4002), (50, -51, torch.iinfo(dtype).max, torch.iinfo(dtype).min)):
        with pytest.raises(IndexError, match=f"index {bad} is out of bounds"):
            compiled(x, edges.index_fill(1, torch.tensor(place), bad))


def test_a_negative_index_is_refused_where_eager_refuses_it():
    plan, x, index = sorted_plan(), torch.randn(50, 16).double(), torch.randint(50, (4003,))
    fn = lambda x, index: segment_reduce(x.index_select(0, index), plan)
    check(fn, x, index, fires="held plan")
    with pytest.raises(IndexError, match="index -1 is out of bounds"):
        torch.compile(fn, backend="inductor_decomps")(x, index.index_fill(0, torch.tensor(2000), -1))


def test_an_index_that_is_updated_between_its_gather_and_the_reduction():
    def fn(x, index, places):
        messages = x[index]
        return segment_reduce(messages, plan), index.index_put_((places,), places * 1000)

    plan = sorted_plan()
    check(fn, torch.randn(50, 16).double(), torch.randint(50, (4003,)), torch.arange(9), fires="held plan")
