"""Finds in a kernel's PTX the coordinates that depend on whether a multiply and an add are fused."""

import collections
import re
from typing import NamedTuple

_INSTRUCTION = re.compile(r"^\s*(?:@!?%\w+\s+)?([a-z][\w.:]*)\s+(\{[^}]*\}|%\w+),([^;]*);", re.MULTILINE)
# A float is rounded to a whole number: floor, ceil, nearest or a cast.
_ROUNDS = re.compile(r"cvt\.r[mpnz]i\.")
_PRODUCT, _SUM = re.compile(r"mul\.(\w+\.)*f(32|64)"), re.compile(r"(add|sub)\.(\w+\.)*f(32|64)")
# With no rounding mode, such an instruction is one that `ptxas` may still fuse.
_UNROUNDED = re.compile(r"(mul|add|sub)(\.ftz)?\.f(32|64)")


class Instruction(NamedTuple):
    op: str
    results: tuple[str, ...]
    operands: tuple[str, ...]


def instructions(ptx):
    found = _INSTRUCTION.findall(ptx)
    return [Instruction(op, *(tuple(re.findall(r"%\w+", side)) for side in sides)) for op, *sides in found]


def unrounded(ptx):
    return [each for each in instructions(ptx) if _UNROUNDED.fullmatch(each.op)]


def roundings(ptx):
    return [each for each in instructions(ptx) if _ROUNDS.match(each.op)]


def _sources(ptx):
    """For each instruction, those that write its operands. A value that is loaded has none."""
    listed, writers = instructions(ptx), collections.defaultdict(list)
    for each in listed:
        for register in each.results:
            writers[register].append(each)
    sources = {each: [writer for name in each.operands for writer in writers[name]] for each in listed}
    return sources | {each: [] for each in listed if each.op.startswith("ld.")}


def coordinates(ptx):
    """The instructions that lead to a rounding."""
    sources, found, pending = _sources(ptx), set(), roundings(ptx)
    while pending:
        if (each := pending.pop()) not in found:
            found.add(each)
            pending += sources[each]
    return found


def fusable_coordinates(ptx):
    """The products that lead to a rounding, and also feed a sum. `ptx` must have been built with fusing off."""
    sources, terms = _sources(ptx), set()
    for each in sources:
        if _SUM.fullmatch(each.op):
            terms.update(sources[each])
    terms.update([source for each in terms if each.op.startswith("neg.") for source in sources[each]])
    return {each for each in terms & coordinates(ptx) if _PRODUCT.fullmatch(each.op)}
