"""How stock's C++ loops meet our kernels: which may fuse into one, and how the others are changed and built."""

import contextlib
import functools
import math
from collections.abc import Callable, Collection, Iterator
from typing import Any

from torch._inductor import config
from torch._inductor.async_compile import get_compile_threads
from torch._inductor.codegen.cpp import CppKernelProxy, _get_loop_body
from torch._inductor.dependencies import MemoryDep
from torch._inductor.virtualized import V

from ..codegen import headers, vectors
from ..codegen.cpp import checked_call
from ..codegen.devices import thread_count
from ..codegen.inductor import hint, static
from ..codegen.kernel import KERNEL_MARK, KernelNode
from ..codegen.loops import SHORTEST_GATHERED_VECTOR, SLOW_AS_SCALARS, step_of
from ..codegen.short_lines import SHORT_LINE
from ..codegen.trace import COSTLY_FUNCTIONS
from ..hooks import patches
from ..hooks.patches import Patch
from .exceptions import with_exceptions_carried
from .our_loops import (
    branches_on_gathers,
    does_our_work,
    has_a_formula,
    has_branches,
    innermost_step,
    rearranges_our_result,
)


def _can_fuse(stock: Callable[..., bool], scheduling: Any, producer: Any, consumer: Any) -> bool:
    if not stock(scheduling, producer, consumer):
        return False
    if not isinstance(producer.get_template_node(), KernelNode):
        return True
    fused = {*producer.get_buffer_names(), *consumer.get_buffer_names()}
    return all(_writes_where_it_reads(n, fused) and not _reads_under_a_mask(n, fused) for n in consumer.get_nodes())


def _writes_where_it_reads(node: Any, names: set[str]) -> bool:
    """Stock also fuses a consumer that transposes its input, and our kernels store all results at one offset."""
    moves = [*node.read_writes.writes, *(read for read in node.read_writes.reads if read.name in names)]
    return all(isinstance(move, MemoryDep) for move in moves) and len({(move.index, move.size) for move in moves}) == 1


def _reads_under_a_mask(node: Any, names: set[str]) -> bool:
    """As a `cat` or a padding does. A masked block is a graph of its own, which cannot be handed a value."""
    loads = (each for block in node._body.subblocks.values() for each in block.graph.nodes if each.target == "load")
    return any(load.args[1] in names for load in loads)


def _has_our_kernels() -> bool:
    return any(isinstance(buffer, KernelNode) for buffer in V.graph.buffers)


class _Loops(CppKernelProxy):
    """Writes one loop nest: as stock does, unless it does work of ours."""

    is_ours = False
    rule_names: Collection[str] = ()  # of those that are on

    def codegen_nodes(self, nodes: Any) -> None:
        branches = branches_on_gathers(nodes)
        is_a_formula = any(has_a_formula(node, self.rule_names) for node in nodes)
        self.is_ours = any(map(does_our_work, nodes)) or (is_a_formula and has_branches(nodes))
        if not self.is_ours:
            return super().codegen_nodes(nodes)
        self.vec_kernel_cls = vectors.FasterLoops.vec_kernel_cls
        self.tile2d_kernel_cls = vectors.FasterLoops.tile2d_kernel_cls
        moves = [move for node in nodes for move in node.read_writes.reads_and_writes()]
        settings = vectors.settings_for([*map(innermost_step, moves)])
        reduces_across = any(node.is_reduction() and rearranges_our_result(node) for node in nodes)
        choose = _vectors_if_long if branches or reduces_across else _scalar_if_narrow
        steps = {step for node in nodes for step in node._body.op_counts}
        with (
            patches.wrapped({Patch.CPP_VECTORS: functools.partial(_along_rows, choose)}),
            config.patch(settings),
            vectors.without_branches(steps),
        ):
            return super().codegen_nodes(nodes)


def _is_ours(nest: Any) -> bool:
    """Nests that share their outer loops are the `inner` ones of another."""
    return getattr(nest.kernel, "is_ours", False) or any(map(_is_ours, getattr(nest.kernel, "inner", ())))


def _outermost_threads(stock: Callable[..., Any], nest: Any) -> Any:
    found = stock(nest)
    outer = (nest.loops or [])[: found.start_depth]  # all static
    if not outer or not _is_ours(nest) or all(loop.size >= loop.steps for loop in outer):
        return found
    is_short = math.prod(-(-loop.size // loop.steps) for loop in outer) < thread_count()
    return found if is_short else type(found)(parallel_depth=found.start_depth, start_depth=0)


def _lengths(sizes: Any) -> list[Any]:
    return [length for group in max(sizes, key=lambda each: len(each[1])) for length in group]


def _vectors_if_long(stock: Callable[..., Any], selector: Any, functions: Any, sizes: Any) -> Any:
    with config.patch({"cpp.enable_tiling_heuristics": False}):
        _, axes, *_ = found = stock(selector, functions, sizes)
    # Scalar code unrolls a short loop, and has no branches. Only a call for each element makes it the slower.
    is_costly = any(body.op_counts.keys() & {*COSTLY_FUNCTIONS} for body in _get_loop_body(functions))
    length = _lengths(sizes)[axes[-1]] if axes else 0
    is_unrolled = static(length) is not None and not is_costly and not any(reduced for _, reduced in sizes)
    is_long = hint(length) >= (SHORT_LINE if is_unrolled else SHORTEST_GATHERED_VECTOR)
    return found if is_long else _scalar_if_narrow(stock, selector, functions, sizes)


def _scalar_if_narrow(stock: Callable[..., Any], selector: Any, functions: Any, sizes: Any) -> Any:
    _, axes, *rest = found = stock(selector, functions, sizes)
    if not axes or not 1 < (static(_lengths(sizes)[axes[-1]]) or 0) < SHORTEST_GATHERED_VECTOR:
        return found
    bodies = _get_loop_body(functions)
    steps = {step for body in bodies for step in body.op_counts}
    moves_lanes = len(axes) > 1 or any(body.indirect_vars for body in bodies)  # it transposes, or it gathers
    goes_by_lanes = "masked" in steps or "isnan" in steps  # torch's vectors take these a lane at a time
    is_plain, is_cheap = steps.isdisjoint(SLOW_AS_SCALARS), steps.isdisjoint(COSTLY_FUNCTIONS)
    return ([], [], *rest) if (moves_lanes and is_plain) or (goes_by_lanes and is_cheap) else found


def _along_rows(
    choose: Callable[..., Any], stock: Callable[..., Any], selector: Any, functions: Any, sizes: Any
) -> Any:
    """Stock counts loads, so it may take its vectors along a table of positions and not the rows that those name."""
    factors, axes, *rest = found = choose(stock, selector, functions, sizes)
    dense = [_dense_axes(body) for body in _get_loop_body(functions) if body.indirect_vars]
    axis = max(set.intersection(*dense), default=None) if dense and axes else None
    is_better = axis is not None and axis not in axes and hint(_lengths(sizes)[axis]) >= factors[0]
    return (factors[:1], [axis], *rest) if is_better else found


def _dense_axes(body: Any) -> set[int]:
    """Those along which it gathers neighbouring elements, and stores them so or not at all."""
    gathers = [index for index in body.get_read_exprs() if index.has(*body.indirect_vars)]
    counters = enumerate([*body.iter_vars, *body.reduce_vars])
    return {
        axis
        for axis, counter in counters
        if {step_of(index, counter) for index in gathers} == {1}
        and all(step_of(index, counter) in (0, 1) for index in body.get_write_exprs())
    }


def _defined(stock: Callable[..., str], scheduling: Any, source: str, nodes: Any, *args: Any, **kwargs: Any) -> str:
    """Returns what the wrapper calls the kernel by."""
    wrapper, has_python = V.graph.wrapper_code, not V.graph.cpp_wrapper
    if _has_our_kernels() and has_python and not wrapper.src_to_kernel:
        wrapper.add_import_once("from inductor_decomps.codegen.units import Units")
        wrapper.header.writeline(f"async_compile = Units(async_compile, {get_compile_threads()})")
    if any(isinstance(getattr(node, "node", None), KernelNode) for node in nodes):
        return stock(scheduling, source, nodes, *args, **kwargs)
    if "decomps::" in source:
        source = source.replace(vectors.STOCK_PREFIX, headers.expand_includes(vectors.PREFIX), 1)
    name = stock(scheduling, with_exceptions_carried(source), nodes, *args, **kwargs)
    return checked_call(name, True) if has_python and "index out of bounds" in source else name


def _named(stock: Callable[..., str], schedule: Any, *args: Any) -> str:
    buffers = (getattr(node, "node", None) for node in schedule)
    ours = "".join(f"{KERNEL_MARK}{buffer.primitive}_" for buffer in buffers if isinstance(buffer, KernelNode))
    return ours + stock(schedule, *args)


@contextlib.contextmanager
def patched(rule_names: Collection[str]) -> Iterator[None]:
    """For the length of code generation."""
    wrappers: dict[Patch, patches.Wrapper] = {
        Patch.CPP_NAMES: _named,
        Patch.TRITON_NAMES: _named,
        Patch.CPP_FUSION: _can_fuse,
        Patch.CPP_THREADS: _outermost_threads,
        Patch.CPP_KERNELS: _defined,
    }
    loops = type(_Loops.__name__, (_Loops,), {"rule_names": rule_names})
    with patches.wrapped(wrappers), patches.replaced(Patch.CPP_LOOPS, loops):
        yield
