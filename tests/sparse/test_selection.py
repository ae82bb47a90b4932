import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from inductor_decomps import sparse
from inductor_decomps.hooks.inspecting import emulation, interpreter
from inductor_decomps.sparse import cpu, cuda


@pytest.fixture
def device(target, monkeypatch):
    if target == "triton":
        from inductor_decomps.sparse.kernels import selection

        def launch(name, count, *args, **constants):
            grid = (-(-count // cuda.BLOCK),)
            interpreter.interpret(getattr(selection, name), grid, *args, count, BLOCK=cuda.BLOCK, **constants)

        monkeypatch.setattr(cuda, "_launch", launch)
        monkeypatch.setattr(cpu, "select", cuda.select)
    return "cuda" if target == "cuda" else "cpu"


def coo(shape, sparse_dims, stored, dtype=torch.float32, coalesced=True, device="cpu"):
    indices = torch.stack([torch.randint(size, (stored,)) for size in shape[:sparse_dims]])
    values = torch.randint(1, 4, (stored, *shape[sparse_dims:])).to(dtype)
    tensor = torch.sparse_coo_tensor(indices, values, shape, check_invariants=True, device=device)
    return tensor.coalesce() if coalesced else tensor


def assert_selects(tensor, dim, index):
    got, want = sparse.index_select(tensor, dim, index), torch.index_select(tensor, dim, index)
    if got.is_coalesced():  # the invariants include the claim
        torch.sparse_coo_tensor(got._indices(), got._values(), got.shape, check_invariants=True, is_coalesced=True)
    assert_close(got.coalesce(), want.coalesce(), atol=0, rtol=0)
    return got


DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.int8, torch.int64, torch.complex128, torch.bool]


@settings(max_examples=150)
@given(st.data())
def test_it_equals_the_dense_selection(device, data):
    torch.manual_seed(data.draw(st.integers(0, 999)))
    shape = data.draw(st.lists(st.sampled_from([1, 2, 5, 40]), min_size=1, max_size=4))
    sparse_dims, dim = data.draw(st.integers(1, len(shape))), data.draw(st.integers(-len(shape), len(shape) - 1))
    stored, dtype = data.draw(st.sampled_from([0, 1, 7, 90])), data.draw(st.sampled_from(DTYPES))
    tensor = coo(shape, sparse_dims, stored, dtype, data.draw(st.booleans()) or dtype == torch.bfloat16, device)
    lowest = -shape[dim] if dim % len(shape) < sparse_dims else 0
    index = torch.tensor(data.draw(st.lists(st.integers(lowest, shape[dim] - 1), max_size=12)), device=device).long()
    got = assert_selects(tensor, dim, index)
    assert torch.equal(got.to_dense(), tensor.to_dense().index_select(dim, index % shape[dim]))


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize(("size", "stored", "selected"), [(300, 90_000, 700), (10**6, 70_000, 40_000), (3, 50_000, 5)])
def test_enough_work_for_threads(size, stored, selected, dim):
    tensor = coo((size, 10**4) if dim == 0 else (10**4, size), 2, stored)
    assert_selects(tensor, dim, torch.randint(-size, size, (selected,)))


@pytest.mark.parametrize("coalesced", [False, True])
def test_memory_does_not_follow_the_dense_size(device, coalesced):
    tensor = coo((10**12, 3), 2, 50, coalesced=coalesced, device=device)
    keys = tensor._indices()[0]
    got = sparse.index_select(tensor, 0, torch.stack([keys[7], keys[7] - 1, keys[3] - 10**12]))
    assert got.to_dense().sum(1).tolist() == [tensor._values()[7], 0, tensor._values()[3]]


def test_the_result_is_marked_coalesced_when_it_is(device):
    tensor = torch.ones(4, 5, device=device).to_sparse()
    marks = [
        assert_selects(tensor, dim, torch.tensor(index, device=device)).is_coalesced()
        for dim, index in [(0, [3, 0, 3]), (1, [0, 2, 4]), (1, [4, 0])]
    ]
    assert marks == [True, True, False]


@pytest.mark.parametrize("dim", [0, 1, 2])
@pytest.mark.parametrize("coalesced", [False, True])
def test_it_is_differentiable_in_the_values(device, dim, coalesced):
    model, index = coo((4, 5, 4), 2, 9, coalesced=coalesced, device=device), torch.tensor([3, 1, 3], device=device)

    def selected(values):
        tensor = torch.sparse_coo_tensor(
            model._indices(), values, model.shape, is_coalesced=coalesced, check_invariants=True
        )
        return sparse.index_select(tensor, dim, index).to_dense()

    assert torch.autograd.gradcheck(
        selected, model._values().double().requires_grad_(), fast_mode=True, nondet_tol=1e-12
    )


def test_it_can_be_called_from_a_compiled_function():
    tensor, index = coo((9, 5), 2, 20), torch.tensor([4, 4, 1])
    compiled = torch.compile(lambda i: sparse.index_select(tensor, 0, i + 1).to_dense() * 2, backend="inductor_decomps")
    assert_close(compiled(index), tensor.to_dense()[index + 1] * 2)


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_the_form_on_parts_compiles_whole(dim):
    tensor = coo((9, 5, 6), 2, 20)

    def fn(indices, values, index):
        return sparse.index_select_parts(indices, values * 2, (9, 5, 6), dim, index, is_coalesced=True)

    values, index = tensor.values().clone().requires_grad_(), torch.tensor([4, 4, 1])
    indices, picked = torch.compile(fn, backend="inductor_decomps", fullgraph=True)(tensor.indices(), values, index)
    want = tensor.to_dense().index_select(dim, index) * 2
    assert_close(torch.sparse_coo_tensor(indices, picked.detach(), want.shape, check_invariants=True).to_dense(), want)
    times_picked = index.bincount(minlength=9)[tensor.indices()[dim, :, None] if dim < 2 else torch.arange(6)]
    assert_close(torch.autograd.grad(picked.sum(), values)[0], 2.0 * times_picked.expand_as(values))


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("bad", [4, -5])
def test_an_index_out_of_range(device, dim, bad):
    with pytest.raises(IndexError, match=f"index {bad} is out of range for a dimension of size 4"):
        sparse.index_select(coo((4, 4), 2, 5, device=device), dim, torch.tensor([0, bad], device=device))


@pytest.mark.parametrize(
    ("tensor", "dim", "index", "message"),
    [
        (torch.eye(3).to_sparse(), 0, torch.tensor([0.0]), "integer dtype"),
        (torch.eye(3).to_sparse(), 0, torch.tensor([[0]]), "1-D"),
        (torch.eye(3).to_sparse(), 2, torch.tensor([0]), "dimension 2 is out of range"),
        (torch.eye(3).to_sparse(1), 1, torch.tensor([3]), "out of range"),
        (torch.eye(3).to_sparse(), 0, torch.tensor([0], device="meta"), "device"),
        (torch.eye(3), 0, torch.tensor([0]), "layout"),
    ],
)
def test_bad_input_names_the_cause(tensor, dim, index, message):
    with pytest.raises((IndexError, RuntimeError, TypeError), match=message):
        sparse.index_select(tensor, dim, index)


def test_a_result_too_large_to_allocate():
    row = torch.ones(1, 2**22).to_sparse()
    with pytest.raises(RuntimeError, match="too large to allocate"):
        sparse.index_select(row, 0, torch.zeros(2**23, dtype=torch.long))


@pytest.mark.parametrize(
    ("name", "constants"),
    [("wrap", {}), ("search", {}), ("fill", {"KEYS_SORTED": True}), ("fill", {"KEYS_SORTED": False})],
)
def test_the_triton_kernels_assemble_for_sm_90(name, constants):
    pytest.importorskip("triton")
    from inductor_decomps.sparse.kernels import selection

    kernel = getattr(selection, name)
    types = {p.name: "constexpr" if p.is_constexpr else "i64" if p.do_not_specialize else "*i64" for p in kernel.params}
    assert emulation.assemble(kernel, types, {"BLOCK": cuda.BLOCK, **constants}).asm["cubin"]


@pytest.mark.filterwarnings("ignore:Sparse CS")
@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_csc])
@pytest.mark.parametrize("dim", [0, 1, 2])
def test_compressed_layouts_with_their_gradients(device, layout, dim):
    dense = (torch.randn(7, 9, 6) * (torch.rand(7, 9, 1) < 0.4)).to(device)
    index = torch.tensor([5, 0, 5, 2, 1 if dim == 2 else -3], device=device)
    want = dense.index_select(dim, index % dense.shape[dim])
    tensor = dense.to_sparse(layout=layout, dense_dim=1)
    got = sparse.index_select(tensor, dim, index)
    assert_close(got, want.to_sparse(layout=layout, dense_dim=1))
    assert sparse.index_select(tensor, dim, index[:0]).shape[dim] == 0
    if layout == torch.sparse_csr:  # torch has no gradient for the values of the other
        (gradient,) = torch.autograd.grad(
            sparse.index_select(tensor.requires_grad_(), dim, index).values().sum(), tensor
        )
        picked = (index % dense.shape[dim]).bincount(minlength=dense.shape[dim]).view(-1, *[1] * (2 - dim))
        assert_close(gradient.to_dense(), (dense != 0) * picked.float())


@pytest.mark.filterwarnings("ignore:Sparse CS")
def test_many_rows_of_a_csr_matrix_with_32_bit_indices():
    dense, index = torch.rand(300, 700).round() * torch.arange(300)[:, None].remainder(5), torch.randint(300, (900,))
    wide = dense.to_sparse_csr()
    parts = wide.crow_indices().int(), wide.col_indices().int(), wide.values()
    got = sparse.index_select(torch.sparse_csr_tensor(*parts, dense.shape, check_invariants=True), 0, index)
    assert got.col_indices().dtype == torch.int32 and torch.equal(got.to_dense(), dense[index])


@pytest.mark.filterwarnings("ignore:Sparse CS")
@pytest.mark.parametrize("dim", [0, 1])
def test_a_bad_index_or_a_damaged_csr_matrix(dim):
    with pytest.raises(IndexError, match="index 3 is out of range"):
        sparse.index_select(torch.eye(3).to_sparse_csr(), dim, torch.tensor([3]))
    damaged = torch.sparse_csr_tensor([0, 9, 2], [0, 1], [1.0, 2.0], (2, 2), check_invariants=False)
    with pytest.raises(RuntimeError, match="offsets decrease, or point outside"):
        sparse.index_select(damaged, dim, torch.tensor([0]))
