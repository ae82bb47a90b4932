import itertools
from unittest import mock

import pytest
import sympy
from torch._inductor.sizevars import SizeVarAllocator
from torch._inductor.utils import sympy_index_symbol
from torch._inductor.virtualized import V
from torch.utils._sympy.functions import ModularIndexing

from inductor_decomps.codegen.ranges import simplified
from tests.conftest import quick

ITEM, CHANNEL = map(sympy_index_symbol, ("item", "channel"))


@quick
@pytest.mark.parametrize(
    ("base", "divisor", "modulus", "is_linear"),
    [
        (4 * ITEM + CHANNEL, 1, 12, True),
        (8 * ITEM + CHANNEL + 4, 1, 12, True),
        (4 * ITEM + CHANNEL + 1, 1, 12, False),
        (4 * ITEM + CHANNEL, 1, 10, False),
        (3 * ITEM + CHANNEL, 1, 12, False),
        (4 * ITEM + 2 * CHANNEL, 1, 12, False),
        (4 * ITEM + CHANNEL, 3, 4, False),
    ],
)
def test_a_remainder_is_split_only_where_the_inner_index_cannot_wrap(base, divisor, modulus, is_linear):
    address = ModularIndexing(base, divisor, modulus)
    with V.set_graph_handler(mock.Mock(sizevars=SizeVarAllocator())):
        simple = simplified(address, {ITEM: sympy.Integer(7), CHANNEL: sympy.Integer(4)})
    assert is_linear == (not any(part.has(CHANNEL) for part in simple.atoms(ModularIndexing)))
    for item, channel in itertools.product(range(7), range(4)):
        at = {ITEM: item, CHANNEL: channel}
        assert simple.subs(at) == address.subs(at)
