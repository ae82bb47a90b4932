"""`sparse.Matrix` gives what torch's sparse tensors give, in eager and compiled."""

import copy
import io
import operator
import pathlib

import pytest
import torch
from torch.testing import assert_close

import inductor_decomps
from harness.compare import assert_matches, outputs_and_gradients
from inductor_decomps.sparse import Matrix
from tests.conftest import full, needs_gpu, needs_triton
from tests.programs.compare import compiling
from tests.scatter.support import checked_on

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
ROWS, COLUMNS, WIDTH = 7, 9, 16


def coo(count=40, shape=(ROWS, COLUMNS)):
    """With duplicates, and a last row and column that are empty."""
    indices = torch.stack([torch.randint(size - 1, (count,)) for size in shape])
    return torch.sparse_coo_tensor(indices, torch.randn(count), shape)


def csr(a):
    return a if isinstance(a, Matrix) else a.to_sparse_csr()


def values_of(a):
    return (a.coalesce() if torch.is_tensor(a) and a.is_sparse else a).values()


# Each takes the matrix, x of (COLUMNS, WIDTH) and y of (ROWS, WIDTH).
CALLS = {
    "left": lambda a, x, y: (a @ (2 * x)).relu(),
    "right": lambda a, x, y: y.T @ a,
    "mm": lambda a, x, y: torch.mm(a, x) + torch.spmm(a, x) + torch.matmul(a, x),
    "transposed": lambda a, x, y: torch.sparse.mm(a.t(), y),
    "vector": lambda a, x, y: (a @ x[:, :1])[:, 0] if torch.is_tensor(a) else a @ x[:, 0],
    "batch": lambda a, x, y: (a.to_dense() if torch.is_tensor(a) else a) @ torch.stack([x, x.sin()]),
    "addmm": lambda a, x, y: torch.sparse.addmm(y, a, x, beta=0.5, alpha=2),
    "softmax": lambda a, x, y: torch.sparse.mm(torch.sparse.softmax(a, 1), x),
    "softmax of columns": lambda a, x, y: values_of(torch.sparse.softmax(a, dim=0)),
    "log_softmax": lambda a, x, y: torch.sparse.mm(torch.sparse.log_softmax(a, 1), x),
    "methods": lambda a, x, y: a.mm(x) + a.coalesce().transpose(0, 1).t().matmul(x) + a.clone().to_dense() @ x,
    "sampled": lambda a, x, y: torch.sparse.sampled_addmm(csr(a), y, x.T, beta=0.5, alpha=2).values(),
}
CALLS |= {name: lambda a, x, y, name=name: torch.sparse.mm(csr(a), x.relu(), name) for name in ("mean", "amax", "amin")}
BUILT = ("left", "amax", "softmax")


def operands(a):
    return [
        each.requires_grad_()
        for each in (torch.randn(len(a.values())), torch.randn(COLUMNS, WIDTH), torch.randn(ROWS, WIDTH))
    ]


@pytest.mark.parametrize(
    ("name", "mode"),
    [(name, "references") for name in CALLS]
    + [pytest.param(name, "cpp", marks=[] if name in BUILT else [full]) for name in CALLS]
    + [pytest.param(name, "triton", marks=needs_triton) for name in BUILT]
    + [pytest.param(name, "cuda", marks=needs_gpu) for name in CALLS],
)
def test_values_and_gradients_are_torchs(name, mode):
    tensor = coo().coalesce()
    matrix, args = Matrix(tensor), operands(tensor)
    torchs = lambda v, *xy: CALLS[name](torch.sparse_coo_tensor(tensor.indices(), v, tensor.shape).coalesce(), *xy)
    ours = lambda v, *xy: CALLS[name](matrix.with_values(v), *xy)
    assert_matches(outputs_and_gradients(ours, args), outputs_and_gradients(torchs, args))
    matrix = matrix.to("cuda" if mode == "cuda" else "cpu")
    result = checked_on(mode, ours, *args, reference=torchs, fires="")
    assert not [strategy for strategy in result.strategies if "own plan" in strategy]


def test_a_training_step_sorts_nothing_and_stores_no_entries_by_features():
    matrix, x = Matrix(coo(4000, (100, 100))), torch.randn(100, 64, requires_grad=True)
    result = checked_on("cpp", lambda x: (matrix @ x.sin()).relu(), x, fires="held plan")
    assert not any("sort" in kernel.name for kernel in result.kernels) and not result.aten_calls
    assert result.intermediate_bytes < len(matrix.values()) * 64


def test_the_operands_keep_their_order_under_any_backend():
    matrix, x = Matrix(coo(shape=(9, 9))), torch.randn(9, 9)
    fn, dense = lambda a, x: (a @ x, x @ a, torch.sparse.mm(a, x)), matrix.to_sparse().to_dense()
    assert_close(torch.compile(fn, backend="eager", fullgraph=True)(matrix, x), (dense @ x, x @ dense, dense @ x))


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_every_layout_gives_the_coalesced_matrix(layout):
    tensor = coo()
    matrix = Matrix(tensor if layout == torch.sparse_coo else tensor.to_sparse(layout=layout))
    assert (matrix.shape, matrix.dtype, matrix.device) == (tensor.shape, tensor.dtype, tensor.device)
    assert_close(matrix.to_sparse(), tensor.coalesce())
    assert_close(matrix.t().to_sparse(), tensor.t().coalesce())
    assert_close(matrix.t().t().values(), tensor.coalesce().values())
    assert matrix.to(torch.float64).dtype == torch.float64 != matrix.dtype


def test_duplicates_in_a_compressed_tensor_are_summed_and_a_gradient_reaches_the_tensor():
    values = torch.tensor([1.0, 2, 4], requires_grad=True)
    matrix = Matrix(torch.sparse_coo_tensor([[0, 0, 0], [1, 0, 1]], values, (1, 2)))
    assert torch.autograd.grad((matrix @ torch.tensor([3.0, 5])).sum(), values)[0].tolist() == [5, 3, 5]
    assert Matrix(torch.sparse_csr_tensor([0, 3], [1, 0, 1], values.detach(), (1, 2))).values().tolist() == [2, 5]


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_a_softmax_along_a_negative_dimension_has_the_dense_gradient(name):
    """torch's sparse one has a wrong gradient there."""
    matrix, values = Matrix(torch.ones(3, 4).to_sparse()), torch.randn(12, requires_grad=True)
    got = outputs_and_gradients(lambda v: getattr(torch.sparse, name)(matrix.with_values(v), -1).values(), [values])
    assert_matches(got, outputs_and_gradients(lambda v: getattr(v.view(3, 4), name)(-1).flatten(), [values]))


def test_no_entries():
    fn = lambda x: torch.sparse.mm(matrix, x, "amax") + matrix @ x
    matrix = Matrix(torch.zeros(ROWS, COLUMNS).to_sparse())
    assert not checked_on("references", fn, torch.randn(COLUMNS, 8, requires_grad=True), fires=None).results[0].any()


def test_a_new_matrix_on_each_call_compiles_nothing():
    compiled, x = torch.compile(CALLS["left"], backend="inductor_decomps", fullgraph=True), torch.randn(COLUMNS, WIDTH)
    with compiling("references"), torch._dynamo.config.patch(error_on_recompile=True):
        for tensor in (coo(40), coo(25), coo(90)):
            assert_close(compiled(Matrix(tensor), x, None), CALLS["left"](tensor, x, None))


class Layer(torch.nn.Module):
    def __init__(self, tensor):
        super().__init__()
        self.adjacency, self.weights = Matrix(tensor), torch.nn.Parameter(tensor.coalesce().values() * 2)

    def forward(self, x):
        return self.adjacency @ x + self.adjacency.with_values(self.weights) @ x


def saved(thing):
    torch.save(thing, file := io.BytesIO())
    return io.BytesIO(file.getvalue())


def test_a_module_that_holds_one_compiles_casts_copies_and_saves():
    layer, x = Layer(tensor := coo()), torch.randn(COLUMNS, WIDTH)
    assert list(layer.state_dict()) == ["weights"]
    with torch.no_grad():
        checked_on("references", layer, x, fires="held plan")
    for other in (copy.deepcopy(layer), torch.load(saved(layer), weights_only=False)):
        assert_close(other.double()(x.double()), 3 * (tensor.double() @ x.double()), atol=1e-5, rtol=0)
    assert layer.adjacency.dtype == torch.float32 and layer.to("meta").adjacency.device.type == "meta"


@pytest.mark.parametrize("name", ["left", "right", "mm", "vector", "addmm", "softmax", "mean", "sampled"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_under_autocast(name, dtype):
    matrix, x, y = Matrix(coo()), torch.randn(COLUMNS, WIDTH).to(dtype), torch.randn(ROWS, WIDTH).to(dtype)
    want, fn = CALLS[name](matrix.double(), x.double(), y.double()), lambda x, y: CALLS[name](matrix, x, y)
    with torch.autocast("cpu", torch.bfloat16):
        results = [fn(x, y)]
        if dtype == torch.bfloat16:
            results += checked_on("references", fn, x, y, reference=lambda *_: results[0], fires="").results
        with pytest.raises(RuntimeError, match="float64"):
            fn(x.double(), y.double())
    for got in results:
        assert got.dtype == (torch.float32 if name in ("mean", "sampled") else torch.bfloat16)
        assert_close(got.double(), want, rtol=0, atol=2**-6 * float(want.abs().max()))


def test_each_method_that_a_module_shares_with_a_tensor_is_the_tensors():
    shared = {name for name in dir(torch.nn.Module) if not name.startswith("_") and hasattr(torch.Tensor, name)}
    assert shared <= vars(Matrix).keys()
    matrix = Matrix(tensor := coo().coalesce())
    for cast in (
        *map(operator.methodcaller, ["half", "bfloat16", "float", "double", "cpu"]),
        lambda a: a.type(torch.int8),
    ):
        assert_close(cast(matrix).to_sparse(), cast(tensor))
        assert matrix.dtype == torch.float32


def test_it_describes_itself_as_a_coalesced_tensor_does():
    matrix = Matrix(tensor := coo().coalesce())
    describe = lambda a: (a.is_sparse, a.layout, a.ndim, a.dim(), a.is_cuda, a.requires_grad, a.indices().tolist())
    assert describe(matrix) == describe(tensor) and not hasattr(matrix, "sin")


def test_its_gradient_is_a_tensors():
    matrix, x = Matrix(tensor := coo().coalesce()), torch.randn(COLUMNS, WIDTH)
    for each in (matrix, tensor):
        assert each.requires_grad_() is each and each.grad is None and not each.detach().requires_grad
        torch.sparse.mm(each, x).square().sum().backward()
    assert_close(matrix.grad, tensor.grad.coalesce())
    matrix.grad, matrix.requires_grad = None, False
    assert matrix.values().grad is None and not (matrix @ x).requires_grad


class Buffered(torch.nn.Module):
    def __init__(self, adjacency):
        super().__init__()
        self.register_buffer("adjacency", adjacency)

    def forward(self, x):
        return self.adjacency @ x


def test_as_a_buffer_it_is_saved_loaded_cast_and_compiled():
    (first, second), x = (coo().coalesce(), coo(25).coalesce()), torch.randn(COLUMNS, WIDTH)
    for kind, other_kind in [(Matrix, Matrix), (Matrix, torch.clone), (torch.clone, Matrix)]:
        layer = Buffered(kind(first))
        for tensor in (2 * first, second):
            layer.load_state_dict(torch.load(saved(Buffered(other_kind(tensor)).state_dict())))
            assert_close(layer(x), tensor @ x)
    layer = Buffered(matrix := Matrix(first)).double().to("cpu", torch.float64)
    assert list(layer.state_dict()) == ["adjacency"] and matrix.dtype == torch.float32
    checked_on("references", layer, x.double(), reference=lambda x: first.double() @ x, fires="held plan")


def test_values_that_are_a_parameter_stay_shared_with_it():
    layer, x = Layer(coo()), torch.randn(COLUMNS, WIDTH).double()
    layer.adjacency = layer.adjacency.with_values(layer.weights)
    for other in (copy.deepcopy(layer), torch.load(saved(layer), weights_only=False), layer):
        optimiser, losses = torch.optim.SGD(other.double().parameters(), 0.01), []
        for _ in range(2):
            losses.append((other.adjacency @ x).square().sum())
            losses[-1].backward()
            optimiser.step()
        assert other.adjacency.values() is other.weights and losses[1] < losses[0]


def test_version_1_still_opens():
    matrix = torch.load(pathlib.Path(__file__).parent / "stored" / "matrix_v1.pt")
    assert matrix.to_sparse().to_dense().tolist() == [[0, 2, 0], [3, 0, 4]]
    assert (matrix.t() @ torch.ones(2)).tolist() == [3, 2, 4]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"columns": torch.tensor([1, 0, 7])}, "found index 7"),
        ({"values": torch.ones(2)}, "nnz"),
        ({"version": 2}, "version 2"),
    ],
)
def test_loading_checks_it(change, message):
    state = Matrix(torch.tensor([[0.0, 2, 0], [3, 0, 4]]).to_sparse()).__getstate__() | change
    with pytest.raises(ValueError, match=f"stored Matrix cannot be read.*{message}"):
        Matrix.__new__(Matrix).__setstate__(state)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: Matrix(torch.ones(2, 2)), TypeError, "COO, CSR or CSC"),
        (lambda a: Matrix(torch.ones(2, 2, 2).to_sparse()), ValueError, "two sparse dimensions"),
        (
            lambda a: Matrix(torch.sparse_coo_tensor([[0], [5]], [1.0], (2, 2))),
            IndexError,
            "column index is out of range",
        ),
        (lambda a: Matrix(torch.sparse_csr_tensor([0, 2, 1], [0], [1.0], (2, 2))), ValueError, "must rise from 0"),
        (lambda a: a @ torch.ones(4, 2), RuntimeError, "9 columns cannot multiply 4 rows"),
        (lambda a: a @ torch.ones(9, 2).double(), RuntimeError, "float32 on cpu, but its operand torch.float64"),
        (lambda a: a @ a.t(), TypeError, "must be a dense tensor"),
        (lambda a: torch.sin(a), TypeError, "does not support sin"),
        (lambda a: a.sum(1), TypeError, "does not support sum.*to_sparse"),
        (lambda a: 2 * a, TypeError, "any operator but @.*with_values"),
        (lambda a: a.type(), TypeError, "only a dtype"),
        (lambda a: a.xpu(), TypeError, "use `to"),
        (lambda a: setattr(a, "data", a), TypeError, "assigning to data"),
        (lambda a: setattr(a, "grad", coo()), TypeError, "only to None"),
        (lambda a: Matrix(torch.nn.Parameter(coo())), TypeError, "would not train.*with_values"),
        (lambda a: torch.nn.Parameter(a), TypeError, "cannot be a Parameter"),
        (lambda a: torch.nn.Buffer(a), TypeError, "use `register_buffer`"),
        (lambda a: a.copy_(a.t()), RuntimeError, "cannot copy a matrix of shape"),
        (lambda a: a.requires_grad_().copy_(coo(3)), TypeError, "another pattern"),
        (lambda a: a.transpose(0, 2), IndexError, "in range"),
        (lambda a: torch.sparse.mm(a, torch.ones(9, 2), "prod"), ValueError, "unknown reduction"),
        (lambda a: a.with_values(torch.ones(2)), ValueError, "must be a vector of"),
    ],
)
def test_an_error_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call(Matrix(coo()))


@pytest.mark.parametrize("name", ["left", "transposed"])
def test_inspect_names_it_when_a_sparse_product_ran_in_eager(name):
    with compiling("generated"):
        (missed,) = inductor_decomps.inspect(CALLS[name], coo(), torch.rand(9, 2), torch.rand(7, 2)).missed
    assert "sparse" in missed.detail and "Matrix" in missed.advice
