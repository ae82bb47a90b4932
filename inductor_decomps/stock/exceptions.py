"""Carries an exception out of the parallel regions of stock's C++. One that leaves such a region ends the process."""

import re

CHECK = "TORCH_CHECK("

# Inductor puts each brace on a line of its own, at the indentation of the statement that it belongs to.
_BLOCK = r"(?P<block>^(?P<indent> *)\{\n.*?^(?P=indent)\}\n)"
_REGION = re.compile(r"(?P<head>^ *#pragma omp parallel[^\n]*\n)" + _BLOCK, re.MULTILINE | re.DOTALL)
_SHARED = re.compile(r"^ *#pragma omp (?:single|for\b[^\n]*?(?:collapse\((?P<depth>\d+)\))?)\n", re.MULTILINE)
_BODY = re.compile(_BLOCK, re.MULTILINE | re.DOTALL)
_LOOP = re.compile(r"^ *for ?\([^\n]*\n", re.MULTILINE)


def _guarded(block: str, indent: str) -> str:
    """After a failure the rest of the work is skipped: it would read what was never written."""
    catch = "catch (...) { if (!failed.exchange(true)) error = std::current_exception(); }"
    return f"{indent}if (!failed.load(std::memory_order_relaxed)) try\n{block}{indent}{catch}\n"


def _with_guards(code: str) -> str:
    """OpenMP lets no exception leave a shared loop either, so each step of one catches its own."""
    if not (shared := _SHARED.search(code)):
        return code
    start = shared.end()
    for _ in range(0 if "single" in shared[0] else int(shared["depth"] or 1)):
        start = next(_LOOP.finditer(code, start)).end()
    body = next(_BODY.finditer(code, start))
    return code[: body.start()] + _guarded(body["block"], body["indent"]) + _with_guards(code[body.end() :])


def _carried(region: re.Match[str]) -> str:
    head, block, indent = region.groups()
    if CHECK not in block:
        return region[0]
    guarded = _with_guards(block) if _SHARED.search(block) else _guarded(block, indent)
    declare = "std::exception_ptr error; std::atomic<bool> failed{false};"
    return f"{indent}{{ {declare}\n{head}{guarded}{indent}if (error) std::rethrow_exception(error); }}\n"


def with_exceptions_carried(source: str) -> str:
    if CHECK not in source:
        return source
    return _REGION.sub(_carried, re.sub(r"(?m)^ *#pragma omp simd.*\n| simd simdlen\(\d+\) ?", "", source))
