"""The choice of strategies is a pure function, so these need no graph."""

import dataclasses

import pytest

from inductor_decomps.scatter.cuda.schedule import choose_tiles
from inductor_decomps.scatter.strategy import Facts, Strategy, choose_strategies
from tests.conftest import quick

pytestmark = quick
WIDE = Facts("target", outer=1, rows=10_000, edges=200_000, features=64, threads=2, gathers=True)


def like(**changes):
    return dataclasses.replace(WIDE, **changes)


@pytest.mark.parametrize(
    ("facts", "strategy"),
    [
        (WIDE, Strategy.SORTED),
        (like(gathers=False), Strategy.STREAMED),
        (like(gathers=False, edges=20_000), Strategy.SORTED),
        (like(features=3), Strategy.STREAMED),
        (like(features=3, deterministic=True), Strategy.SORTED),
        (like(edges=100), Strategy.IN_PLACE),
        (like(edges=1000, base_is_fresh=True), Strategy.SORTED),
        (like(edges=9000, can_add_rows=True), Strategy.ADD_ROWS),
        (like(edges=9000, can_add_rows=True, itemsize=2), Strategy.SORTED),
        (like(threads=None, edges=4_000_000, features=16), Strategy.ATOMICS),
        (like(threads=None), Strategy.ATOMICS),
        (like(threads=None, deterministic=True), Strategy.SORTED),
        (like(threads=None, edges=4_000_000), Strategy.SORTED),
    ],
)
def test_one_scatter(facts, strategy):
    assert [choice.strategy for choice in choose_strategies([facts])] == [strategy]


def test_a_gpu_sorts_for_several_layers_what_it_would_not_for_one():
    layer = like(threads=None, edges=400_000)
    assert [choose_strategies([layer] * count)[0].strategy for count in (1, 3)] == [Strategy.ATOMICS, Strategy.SORTED]


@pytest.mark.parametrize(
    ("sizes", "tile"), [((10**5, 10**6, 1), (32, 8, 1)), ((3, 10**6, 1), (1, 256, 1)), ((2, 9, 3), (2, 8, 4))]
)
def test_a_triton_tile_spends_its_lanes_where_the_work_is(sizes, tile):
    assert dataclasses.astuple(choose_tiles(*sizes))[:3] == tile


def test_a_narrow_scatter_joins_a_plan_only_if_its_edges_are_in_order_or_it_counts():
    narrow = like(features=4)
    apart = choose_strategies([narrow, WIDE, like(features=1, is_count=True)])
    assert [choice.description for choice in apart] == [
        "C++ streamed sum",
        "C++ sorted segment sum (own plan)",
        "counted from the offsets (shared plan)",
    ]
    together = choose_strategies([like(features=4, leader=0), like(leader=0)])
    assert [(choice.strategy, choice.leader) for choice in together] == [(Strategy.SORTED, 0)] * 2


def test_edges_keep_their_order_if_changing_it_would_sort_an_index_twice():
    group = [like(leader=0), like(leader=0), like(index="source", leader=0)]
    assert [choice.leader for choice in choose_strategies(group)] == [0, 0, 0]
    assert [choice.leader for choice in choose_strategies([*group, like(index="source")])] == [None] * 4
