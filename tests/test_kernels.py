"""Each kernel, and the plain expression that serves other devices, against dense PyTorch."""

import numpy as np
import pytest
import torch
from logs import use_plain_expressions
from scipy.sparse import csr_array, random_array
from torch.testing import assert_close

from gcvqae.kernels import buffers, graph, nearest, products, ridge, row_updates, rowwise, softmax, top_k
from gcvqae.kernels.dense import all_dots, dots_at
from gcvqae.kernels.screening import ScreenedTable
from gcvqae.kernels.sparse import SparseRows
from gcvqae.kernels.tensor_rows import TensorRows
from gcvqae.kernels.twister import Twister
from gcvqae.training.layers import Embedding
from gcvqae.training.step import Step


@pytest.fixture(autouse=True, params=["compiled", "plain"])
def path(request, monkeypatch):
    torch.manual_seed(0)
    if request.param == "plain":
        use_plain_expressions(monkeypatch)
    return request.param


@pytest.fixture
def scoring(path):
    """Puts tensors and rows in the form that scoring has them in: NumPy on a CPU, and tensors elsewhere."""

    def convert(value):
        if path == "plain":
            return value
        return SparseRows(*value.arrays, value.width) if isinstance(value, TensorRows) else value.numpy()

    return convert


def assert_near(found, expected, tolerance=1e-4):
    assert_close(torch.as_tensor(found), expected, atol=tolerance, rtol=tolerance)


def rows_and_dense(n_rows, width, density=0.1, seed=0):
    matrix = random_array((n_rows, width), density=density, format="csr", dtype=np.float32, rng=seed)
    return TensorRows.on("cpu", matrix), torch.from_numpy(matrix.toarray())


def dense(rows):
    return torch.from_numpy(rows.to_scipy().toarray())


def test_taking_keeping_and_transposing():
    rows, full = rows_and_dense(30, 12)
    chosen = torch.tensor([29, 3, 3, 0])
    assert_close(dense(rows.take(chosen)), full[chosen])
    assert_close(dense(rows.masked(rows.values > 0.5)), full * (full > 0.5))
    assert_close(dense(rows.transposed()), full.T)
    assert_close(rows.row_sums(rows.values), full.sum(1))


@pytest.mark.parametrize("n_rows", [1, 40, 3000])
def test_sparse_products(n_rows):
    (rows, full), (other, other_full) = rows_and_dense(n_rows, 300), rows_and_dense(300, 50, seed=1)
    table, left = torch.randn(300, 203), torch.randn(n_rows, 203)
    assert_close(rows.times(table), full @ table, atol=1e-4, rtol=1e-4)
    assert_close(rows.dots(left, table), (left @ table.T)[full > 0], atol=1e-4, rtol=1e-4)
    assert_close(rows.add_product(other, torch.ones(n_rows, 50)), 1 + full @ other_full)


def test_table_gradients():
    (rows, full), (cells, cells_full) = rows_and_dense(9, 40), rows_and_dense(9, 40, seed=1)
    table, step, picks = Embedding(40, 6), Step(torch.Generator()), torch.tensor([5, 5, 39])
    table.reset(step.random)
    values, weight = rows.values.requires_grad_(), table.weight.detach().clone().requires_grad_()
    full.requires_grad_()

    pooled = table.pool(rows, step).tanh()
    (table.dots(pooled, cells, step).sin().sum() + table.gather(picks, step).square().sum()).backward()
    (((full @ weight).tanh() @ weight.T)[cells_full > 0].sin().sum() + weight[picks].square().sum()).backward()

    assert_close(row_updates.dense_gradient(table.weight, step.gradient_terms[table]), weight.grad)
    assert_close(values.grad, full.grad[full > 0])


@pytest.mark.parametrize("on_sphere", [False, True])
def test_adagrad_moves_only_touched_rows(on_sphere):
    pattern, full = rows_and_dense(8, 50)
    sources, table, squares = torch.randn(8, 7), torch.nn.functional.normalize(torch.randn(50, 7)), torch.rand(50)
    gradient = full.T @ sources
    if on_sphere:
        gradient -= (gradient * table).sum(1, keepdim=True) * table
    expected_squares = squares + gradient.square().mean(1)
    expected = table - 0.3 * gradient / expected_squares[:, None].sqrt()

    row_updates.adagrad_step(table, squares, [row_updates.GradientTerm(pattern, sources)], 0.3, on_sphere)
    assert_close(table, torch.nn.functional.normalize(expected) if on_sphere else expected)
    assert_close(squares, expected_squares)


@pytest.mark.parametrize("group_size", [1, 2, 5, 20])
def test_nearest_codes(group_size):
    points, codes = torch.randn(1000, group_size), torch.randn(37, group_size)
    distances = torch.cdist(points.double(), codes.double())
    found = distances.gather(1, nearest.nearest_codes(points, codes)[:, None])[:, 0]
    assert_close(found.square(), distances.amin(1).square(), atol=1e-5, rtol=0)


@pytest.fixture(params=[7, 100], ids=["many blocks", "one block"])
def blocks(request, monkeypatch):
    monkeypatch.setattr(softmax, "_BLOCK_KEYS", request.param)
    monkeypatch.setattr(softmax, "_LINE", 4)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.05)])
def test_log_partition_and_its_gradients(monkeypatch, dtype, tolerance):
    monkeypatch.setattr(softmax, "training_dtype", lambda device: dtype)
    inputs, weights = [torch.randn(shape, requires_grad=True) for shape in ((2, 6, 4), (2, 30, 4))], torch.rand(2, 6)
    bias = torch.randn(2, 6, 30).masked_fill(torch.rand(2, 6, 30) < 0.3, -torch.inf)
    found, expected = softmax.log_partition(*inputs, bias.clone()), (inputs[0] @ inputs[1].mT + bias).logsumexp(2)
    assert_close(found, expected, atol=tolerance, rtol=0)
    gradients = (torch.autograd.grad((result * weights).sum(), inputs) for result in (found, expected))
    assert_close(*gradients, atol=tolerance, rtol=0)


@pytest.mark.parametrize("width", [1, 7, 300, 5000])
@pytest.mark.parametrize("k", [1, 10, 400])
def test_top_k_with_ties_and_excluded_entries(width, k, scoring):
    scores = torch.randn(7, width)
    scores[1] = scores[1].round()
    scores[2] = 0
    scores[3, torch.rand(width) < 0.99] = -torch.inf
    scores[4] = -torch.inf
    scores[5, ::256] += 9
    scores[6, torch.arange(width) % 256 < 5] += 9
    columns, best = top_k.top_k(scoring(scores), k)
    for row, found, its_scores in zip(scores.tolist(), columns.tolist(), best.tolist(), strict=True):
        assert its_scores == [-np.inf if column == top_k.NO_ITEM else row[column] for column in found]
        expected = sorted((column for column in range(width) if row[column] > -np.inf), key=lambda c: -row[c])[:k]
        assert found == expected + [top_k.NO_ITEM] * (min(k, width) - len(expected))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.15)])
def test_multinomial_loss_and_its_gradients(monkeypatch, blocks, dtype, tolerance):
    monkeypatch.setattr(softmax, "training_dtype", lambda device: dtype)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((6, 4), (30, 4), (30,))]
    targets, full = rows_and_dense(6, 30)
    found = softmax.multinomial_loss(*inputs, targets)
    expected = -((inputs[0] @ inputs[1].T + inputs[2]).log_softmax(1) * (full > 0)).sum(1)
    assert_close(found, expected, atol=tolerance, rtol=0)
    assert_close(*(torch.autograd.grad(result.sum(), inputs) for result in (found, expected)), atol=tolerance, rtol=0)


def test_adam_from_pieces_is_pytorchs_adam():
    table, count = torch.randn(50, 7), torch.zeros(())
    means, squares, expected = torch.zeros(50, 7), torch.zeros(50, 7), table.clone().requires_grad_()
    reference = torch.optim.Adam([expected], 0.1)
    for seed in range(4):
        (pattern, full), sources = rows_and_dense(8, 50, seed=seed), torch.randn(8, 7)
        row_updates.adam_step(table, means, squares, count, [row_updates.GradientTerm(pattern, sources)], 0.1)
        expected.grad = full.T @ sources
        reference.step()
    assert_close(table, expected.detach())


@pytest.mark.parametrize("n_queries", [1, 3, 40])
def test_dots_with_all_rows_and_with_some(n_queries, scoring):
    queries, table, bias = torch.randn(n_queries, 300), torch.randn(30_000, 300), torch.randn(30_000)
    wanted, expected = torch.randint(30_000, (n_queries, 9)), queries @ table.T
    assert_near(all_dots(*map(scoring, (queries, table, bias))), expected + bias, 2e-4)
    assert_near(dots_at(*map(scoring, (queries, table, wanted))), expected.gather(1, wanted), 2e-4)


def test_functions_of_rows(scoring):
    vectors = torch.randn(5, 37).index_fill(0, torch.tensor(2), 0)
    assert_near(rowwise.row_norms(scoring(vectors)), vectors.norm(dim=1))
    assert_near(rowwise.with_length(scoring(vectors), 3.0), 3 * torch.nn.functional.normalize(vectors))
    assert_near(rowwise.log_softmax(scoring(100 * vectors)), (100 * vectors).log_softmax(1))


@pytest.mark.parametrize("scale", [1, 1000])
def test_a_logistic_network(scale, scoring):
    inputs, hidden, bias, output = scale * torch.randn(70, 3, 21), torch.randn(5, 3), torch.randn(5), torch.randn(5)
    direct = torch.randn(3) / scale
    expected = (inputs.mT.double() @ hidden.T.double() + bias).sigmoid().float() @ output + inputs.mT @ direct
    assert_near(rowwise.logistic_network(*map(scoring, (inputs, hidden, bias, output, direct))), expected)


def test_top_k_of_some_items_breaks_ties_by_item():
    items, scores = np.array([[7, 3, -1, 5, 2, 4]]), np.array([[1, 1, 9, 2, -np.inf, 8]], np.float32)
    excluded = SparseRows.of_ones(np.array([0, 1]), np.array([4], np.int32), 8)
    found, best = top_k.top_k_items(items, scores, excluded, 4)
    assert (found.tolist(), best.tolist()) == ([[5, 3, 7, -1]], [[2, 1, 1, -np.inf]])


@pytest.mark.parametrize("device", [None, torch.device("cpu")])
def test_scratch_memory_is_reused_only_once_it_is_free(device):
    first = buffers.scratch((1000, 1000), device)
    first[:] = 1
    view = np.asarray(first[5]) if device is None else first[5].numpy()
    del first
    buffers.scratch((1000, 1000), device)[:] = 2
    assert (view == 1).all()


def test_products_that_touch_few_cells(scoring):
    (left, left_full), (right, right_full) = rows_and_dense(9, 40), rows_and_dense(40, 30, seed=1)
    left, right, product = scoring(left), scoring(right), left_full @ right_full
    wanted, terms = torch.rand(9, 30).argsort(1)[:, :12].contiguous(), left_full[:, :, None] * right_full
    assert_near(products.dense_product(left, right), product)
    moments = products.term_moments(left, right, scoring(wanted))
    for found, powers in zip(moments, ((terms > 0).float(), terms, terms**2), strict=True):
        assert_near(found, powers.sum(1).gather(1, wanted))
    cells, cells_full = rows_and_dense(9, 30, seed=2)
    in_numpy = (SparseRows(*rows.arrays, rows.width) for rows in (left, right, cells))
    assert_near(products.product_entries(*in_numpy), product[cells_full > 0])


@pytest.mark.parametrize("count", [5, 60])
def test_largest_cells_of_a_product(count):
    (left, left_full), (right, right_full) = rows_and_dense(9, 40), rows_and_dense(40, 40, seed=1)
    taken, product = torch.randint(40, (9, 3)), left_full @ right_full
    product = product.masked_fill(left_full > 0, 0).scatter(1, taken, 0)
    found = map(torch.from_numpy, products.largest_cells(left, right, taken.numpy(), count))
    for cells, columns, bound in zip(product, *found, strict=True):
        columns = columns[columns != top_k.NO_ITEM]
        assert len(columns.unique()) == len(columns) == min(count, int(cells.count_nonzero()))
        assert_close(bound, cells.index_fill(0, columns, 0).max())
        assert (cells[columns] * 1.04 >= bound).all()


@pytest.mark.parametrize("count", [64, 100])
def test_the_twister_draws_what_pytorch_does(count):
    ours, theirs = Twister(0), torch.Generator().manual_seed(0)
    assert_near(ours.normal(count).astype(np.float32), torch.randn(count, generator=theirs))
    assert ours.sample(np.arange(50), 20).tolist() == torch.randperm(50, generator=theirs)[:20].tolist()


def test_conjugate_gradients_reach_the_ridge_solution():
    likes, full = rows_and_dense(12, 40)
    likes, table, diagonal, ridges = (
        likes.with_values(likes.values * 0 + 1),
        torch.randn(40, 5),
        torch.rand(5),
        torch.rand(12),
    )
    ridge.improve_rows(rows := torch.randn(12, 5), likes, table, diagonal, ridges, steps=12)
    for row, liked, extra in zip(rows, full > 0, ridges, strict=True):
        system = table[liked].T @ table[liked] + torch.diag(diagonal + extra)
        assert_close(row, torch.linalg.solve(system, table[liked].sum(0)), atol=1e-3, rtol=1e-3)


def test_graph_products_and_their_gradients():
    _, half = rows_and_dense(20, 20)
    adjacency, vectors = half + half.T, torch.randn(20, 3, requires_grad=True)
    rows, columns = torch.randint(20, (6, 4)), torch.randint(20, (6, 5))
    found = graph.block_dots(graph.spread(TensorRows.on("cpu", csr_array(adjacency.numpy())), vectors), rows, columns)
    expected = (adjacency @ vectors)[rows] @ (adjacency @ vectors)[columns].mT
    assert_close(found, expected)
    assert_close(
        *(torch.autograd.grad(result.sin().sum(), vectors) for result in (found, expected)), atol=1e-4, rtol=1e-4
    )


def test_signed_log():
    values = torch.cat([torch.randn(3, 50) * 10.0 ** torch.randint(-9, 9, (3, 50)), torch.zeros(3, 1)], 1)
    expected = (values.double().abs() * 100).log1p().copysign(values).float()
    assert_close(torch.from_numpy(rowwise.signed_log(values.numpy(), 100)), expected, atol=2e-7, rtol=1e-6)
    assert_close(rowwise.signed_log(values, 100), expected, atol=2e-7, rtol=1e-6)


@pytest.mark.parametrize("n_left", [40, 41, 900])
@pytest.mark.parametrize("query_length", [0, 0.01, 10])
def test_screening_keeps_the_exact_best(n_left, query_length):
    random = np.random.default_rng(n_left)
    table = (random.normal(size=(1001, 32)) * random.uniform(0, 1, (1001, 1))).astype(np.float32)
    query = random.normal(size=(1, 32)).astype(np.float32) * np.float32(query_length)
    offsets = np.full((1, 1001), -np.inf, np.float32)
    offsets[0, random.permutation(1001)[:n_left]] = random.normal(size=n_left).round(1)
    (rows,) = ScreenedTable(table).best_rows(query, offsets, 40)
    exact = (query @ table.T + offsets)[0]
    assert sorted(rows) == sorted(np.argsort(-exact, kind="stable")[:40])
