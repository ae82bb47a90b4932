"""How stock's C++ loops meet our kernels: which may fuse into one, and faster vector calls for those between."""

import functools
from typing import Any

from torch._inductor.codegen.cpp import CppScheduling, KernelGroup
from torch._inductor.dependencies import MemoryDep
from torch._inductor.virtualized import V

from ..codegen import headers, vectors
from ..codegen.kernel import KernelNode


@functools.cache
def install() -> None:
    """These stay, because a backward is compiled later. They leave alone any graph that has no kernel of ours."""
    _fuse_only_in_place()
    _speed_up_loops_between()


def _fuse_only_in_place() -> None:
    """Stock also fuses a consumer that transposes its input, and our kernels store all results at one offset."""
    stock = CppScheduling.can_fuse_vertical

    @functools.wraps(stock)
    def can_fuse_vertical(scheduling: Any, producer: Any, consumer: Any) -> bool:
        if not stock(scheduling, producer, consumer):
            return False
        if not isinstance(producer.get_template_node(), KernelNode):
            return True
        fused = {*producer.get_buffer_names(), *consumer.get_buffer_names()}
        return all(_writes_where_it_reads(node, fused) for node in consumer.get_nodes())

    CppScheduling.can_fuse_vertical = can_fuse_vertical


def _writes_where_it_reads(node: Any, names: set[str]) -> bool:
    moves = [*node.read_writes.writes, *(read for read in node.read_writes.reads if read.name in names)]
    return all(isinstance(move, MemoryDep) for move in moves) and len({(move.index, move.size) for move in moves}) == 1


def _speed_up_loops_between() -> None:
    stock = KernelGroup.codegen_group

    @functools.wraps(stock)
    def codegen_group(*args: Any, **kwargs: Any) -> str:
        code = stock(*args, **kwargs)
        ours = vectors.has_very_slow_calls(code) and any(isinstance(b, KernelNode) for b in V.graph.buffers)
        if not ours or vectors.STOCK_PREFIX not in code:
            return code
        return vectors.with_faster_calls(code).replace(vectors.STOCK_PREFIX, headers.expand_includes(vectors.PREFIX), 1)

    KernelGroup.codegen_group = codegen_group
