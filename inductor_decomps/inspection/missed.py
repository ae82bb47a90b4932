"""Finds the ops of our families that ran without reaching a rule, and why."""

import contextlib
import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

from .. import decisions, rules
from ..decisions import Decision
from ..hooks.dynamo import never_traced
from ..hooks.inspecting import tracing

_BREAK_ADVICE = "Remove the break, or move it out of the loop, `try` or `with` around it; fullgraph=True finds them."
_LIBRARY_ADVICE = (
    "The break is inside a library. Look for an option that skips that step, such as PyG's add_self_loops=False, and "
    "do the step outside the compiled function; or compile the layers beneath it one by one."
)
_RELATIVE = "the plugin has no kernel for it, though it has for ops like it"
_RELATIVE_ADVICE = {"warp": "`roi_align` has a kernel, if the model can use that."}


def _why(op: str, stack: list[FrameType], refusals: tracing.Refusals) -> tuple[str, str] | None:
    """The reason and what to change. None for a call from generated code, which a rule has already explained."""
    is_generated = any(map(tracing.is_generated, stack))
    if op.startswith("inductor_decomps."):  # a primitive, met while a backward is compiled
        return None
    if any(map(tracing.is_compiling, stack)):
        return None
    if op in map(tracing.called_op, stack[1:]):  # a dispatch mode passes on a call that was counted
        return None
    if rule := rules.rule_related_to(op):
        return _RELATIVE, _RELATIVE_ADVICE.get(rule, "It runs as it does without the plugin.")
    if op.partition(".")[0] not in ("aten", "torchvision"):
        return "it is a custom op, which no compiler can look into", "Import `inductor_decomps.torch_scatter` instead."
    if is_generated:
        return None
    if (mode := tracing.dynamo_mode(stack)) is None:
        return "it ran outside torch.compile", "Compile the function that calls it."
    if mode == "disabled":
        return "it is under torch.compiler.disable", "Narrow the disabled function so that this op is outside it."
    causes = [refusals.causes.get((frame.f_code.co_filename, frame.f_code.co_name)) for frame in stack]
    for frame in (frame for frame, cause in zip(stack, causes) if "recompile" in (cause or "").lower()):
        reason = f"its function is past the recompile limit, after failing on `{tracing.recompile_cause(frame.f_code)}`"
        return reason, "Pass that value as a tensor, pass dynamic=True, or raise Dynamo's recompile_limit."
    if found := refusals.graph_break(stack):
        advice = _BREAK_ADVICE if decisions.is_the_users(found[0]) else _LIBRARY_ADVICE
        return "Dynamo left it to eager after the graph break at {}:{}: {}".format(*found), advice
    cause = next(filter(None, causes), "it skips this function")
    return f"Dynamo left it to eager: {cause}", "TORCH_LOGS=dynamo says more."


def _sparse_products(refusals: tracing.Refusals) -> set[Decision]:
    """`matrix @ x` is no call that Python reports, so these are found by where Dynamo refused a sparse tensor."""
    advice = "For products, wrap it once in `inductor_decomps.sparse.Matrix`."
    decision = Decision("scatter", "sparse tensor", False, "Dynamo leaves sparse tensors to eager", advice, "", 0)
    stacks = (each.user_stack for each in refusals.breaks if "sparse" in each.reason.lower())
    found = (decisions.placed(decision, [(place.filename, place.lineno) for place in stack]) for stack in stacks)
    return {each for each in found if each.file != tracing.__file__}  # that one only passes on its arguments


@contextlib.contextmanager
def watched() -> Iterator[list[Decision]]:
    """Collects them on this thread. It watches Python's calls, because a dispatch mode would change what compiles."""
    missed: list[Decision] = []

    @never_traced
    def note(frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call":
            is_torch = (getattr(function, "__module__", None) or function.__qualname__).startswith(("torch", "Tensor"))
            op = f"aten.{function.__name__}" if is_torch and not tracing.called_op(frame) else None
        else:
            op = tracing.called_op(frame) if event == "call" else None
        if op and (rule := rules.rule_for(op) or rules.rule_related_to(op)):
            stack = list(traceback.walk_stack(frame))
            if why := _why(op, [each for each, _ in stack], refusals):
                places = [(each.f_code.co_filename, line) for each, line in reversed(stack)]
                missed.append(decisions.placed(Decision(rule, op, False, *why, "", 0), places))

    before = sys.getprofile()
    with tracing.refusals() as refusals:
        sys.setprofile(note)
        try:
            yield missed
        finally:
            sys.setprofile(before)
            missed += _sparse_products(refusals)
