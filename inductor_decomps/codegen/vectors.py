"""Sends the slow calls in Inductor's vector loops to include/torch_vectors.h."""

import re

STOCK_PREFIX = "#include <torch/csrc/inductor/cpp_prefix.h>\n"
PREFIX = STOCK_PREFIX + '#include "codegen/include/torch_vectors.h"\n'

_REWRITES = [
    (r"\b(tmp\d+)\.store\(", r"decomps::store_lanes(\1, "),
    (r"(at::vec::VecMask<float,1>)::from\((?=in_ptr)", r"decomps::load_mask<\1>("),
    (
        r"= (at::vec::VectorizedN?<[^<>]*>)::loadu\((?=.*, static_cast<int64_t>\(\d+L*\)\);)",
        r"= decomps::load_lanes<\1>(",
    ),
    (r"(at::vec::Vectorized<float>)::arange\((tmp\d+), (-?1)\)", r"decomps::count_from<\1>(\2, \3)"),
    (r"\b(tmp\d+(?:\.neg\(\))?)\.(exp|tanh|log1p)\(\)", r"decomps::inline_\2(\1)"),
    (
        r"__at_align__ std::array<float, (8|16)> tmpbuf;\s*#pragma GCC unroll \1\s*"
        r"for \(long (\w+) = 0; \2 < static_cast<int64_t>\(\1\); \2\+\+\)\s*{\s*tmpbuf\[\2\] = (.*);\s*}\s*"
        r"return (at::vec::Vectorized<float>)::loadu\(tmpbuf.data\(\), static_cast<int64_t>\(\1\)\);",
        r"return decomps::gather_lanes<\4>([&](long \2) DECOMPS_LAMBDA { return \3; });",
    ),
]
# A load or a store of bools, a store of fewer than eight lanes, a call into the maths library, a count, or a gather.
_VERY_SLOW = re.compile(
    r"VecMask<float,1>::from\(in_ptr|\bbool\* out_ptr|\.store\(.*, static_cast<int64_t>\([2-7]L*\)\);"
    r"|\.(exp|tanh|log1p)\(\)|<float>::arange\(|std::array<float, \d+> tmpbuf"
)


def with_faster_calls(code: str) -> str:
    for pattern, replacement in _REWRITES:
        code = re.sub(pattern, replacement, code)
    return code


def into_padding(code: str, buffer: str, wanted: bool = True) -> str:
    """Lets a single loop over the local array `buffer` take its last vector whole, so that it can stay in a register.

    The array needs room for that. In a nest of loops, a row's last vector would overwrite the start of the next.
    """
    step = re.search(r"x0\+=(static_cast<int64_t>\(\d+L*\))\)", code)
    if not wanted or not step or len(re.findall(r"\bfor ?\(", code)) != 1:
        return code
    return re.sub(
        rf"\b({buffer} \+ static_cast<int64_t>\(x0\)), static_cast<int64_t>\(.*\)\);", rf"\1, {step[1]});", code
    )


def has_very_slow_calls(code: str) -> bool:
    return bool(_VERY_SLOW.search(code))
