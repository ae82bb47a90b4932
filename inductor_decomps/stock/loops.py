"""How stock's C++ loops meet our kernels: which may fuse into one, and how the others are changed and built."""

import contextlib
import functools
import math
from collections.abc import Callable, Collection, Iterator
from typing import Any

from torch._inductor.async_compile import get_compile_threads
from torch._inductor.codegen.cpp import CppKernelProxy
from torch._inductor.dependencies import MemoryDep
from torch._inductor.virtualized import V

from ..codegen import headers, vectors
from ..codegen.cpp import checked_call
from ..codegen.devices import thread_count
from ..codegen.kernel import KERNEL_MARK, KernelNode
from ..hooks import patches
from ..hooks.patches import Patch
from . import index_errors, vector_axes
from .exceptions import with_exceptions_carried
from .loop_merges import merge_axes
from .loop_splits import split_axes
from .our_loops import are_ours, has_a_formula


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
        self.is_ours = are_ours(nodes, self.rule_names)
        if not self.is_ours:
            return super().codegen_nodes(nodes)
        self.vec_kernel_cls = vectors.FasterLoops.vec_kernel_cls
        self.tile2d_kernel_cls = vectors.FasterLoops.tile2d_kernel_cls
        steps = {step for node in nodes for step in node._body.op_counts}
        loads = (each for node in nodes for each in node._body.root_block.graph.nodes if each.target == "load")
        of_loads = {user.target for load in loads for user in load.users if user.args[1:2] == (load,)}
        wrappers: dict[Patch, patches.Wrapper] = {
            Patch.CPP_VECTORS: vector_axes.choose,
            Patch.INDEX_CHECKS: index_errors.checked_by_value,
        }
        with patches.wrapped(wrappers), vectors.without_branches(steps, of_loads):
            super().codegen_nodes(nodes)
        vectors.drop_branch_hints(self.kernels)


def _split(rule_names: Collection[str], stock: Callable[..., Any], scheduling: Any, nodes: Any) -> Any:
    if are_ours(nodes, rule_names):
        merge_axes(nodes)
    is_a_formula = any(has_a_formula(node.node, rule_names) for node in nodes)
    return nodes if is_a_formula and split_axes(nodes) else stock(scheduling, nodes)


def _is_ours(nest: Any) -> bool:
    """Nests that share their outer loops are the `inner` ones of another."""
    return getattr(nest.kernel, "is_ours", False) or any(map(_is_ours, getattr(nest.kernel, "inner", ())))


def _outermost_threads(stock: Callable[..., Any], nest: Any) -> Any:
    found = stock(nest)
    outer = (nest.loops or [])[: found.start_depth]
    is_static = all(loop.size.is_number for loop in outer)
    if not (is_static and _is_ours(nest)) or all(loop.size >= loop.steps for loop in outer):
        return found
    is_short = math.prod(-(-loop.size // loop.steps) for loop in outer) < thread_count()
    return found if is_short else type(found)(parallel_depth=found.start_depth, start_depth=0)


def _defined(stock: Callable[..., str], scheduling: Any, source: str, nodes: Any, *args: Any, **kwargs: Any) -> str:
    """Returns what the wrapper calls the kernel by."""
    wrapper, has_python = V.graph.wrapper_code, not V.graph.cpp_wrapper
    if _has_our_kernels() and has_python and not wrapper.src_to_kernel:
        wrapper.add_import_once("from inductor_decomps.codegen.units import Units")
        wrapper.header.writeline(f"async_compile = Units(async_compile, {get_compile_threads()})")
    if any(isinstance(getattr(node, "node", None), KernelNode) for node in nodes):
        return stock(scheduling, source, nodes, *args, **kwargs)
    checks_indices = "index out of bounds" in source or index_errors.MESSAGE in source
    if "decomps::" in source:
        source = source.replace(vectors.STOCK_PREFIX, headers.expand_includes(vectors.PREFIX), 1)
    name = stock(scheduling, with_exceptions_carried(source), nodes, *args, **kwargs)
    return checked_call(name, True) if has_python and checks_indices else name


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
        Patch.CPP_SPLITS: functools.partial(_split, rule_names),
        Patch.CPP_THREADS: _outermost_threads,
        Patch.CPP_KERNELS: _defined,
    }
    loops = type(_Loops.__name__, (_Loops,), {"rule_names": rule_names})
    with patches.wrapped(wrappers), patches.replaced(Patch.CPP_LOOPS, loops):
        yield
