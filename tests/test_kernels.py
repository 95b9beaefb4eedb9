"""Each kernel, and the plain expression that serves other devices, against dense PyTorch."""

import numpy as np
import pytest
import torch
from scipy.sparse import random_array
from torch.testing import assert_close

from gcvqae.kernels import nearest, row_updates, softmax, sparse, top_k
from gcvqae.kernels.sparse import SparseRows
from gcvqae.nn.layers import Table
from gcvqae.nn.step import Step


@pytest.fixture(autouse=True, params=["compiled", "plain"])
def path(request, monkeypatch):
    torch.manual_seed(0)
    if request.param == "plain":
        for module in (nearest, row_updates, sparse, top_k):
            monkeypatch.setattr(module, "compiled_for", lambda tensor: False)


def rows_and_dense(n_rows, width, density=0.1, seed=0):
    matrix = random_array((n_rows, width), density=density, format="csr", dtype=np.float32, rng=seed)
    return SparseRows.of(matrix), torch.from_numpy(matrix.toarray())


def dense(rows):
    return torch.from_numpy(rows.to_scipy().toarray())


def test_taking_keeping_and_transposing():
    rows, full = rows_and_dense(30, 12)
    chosen = torch.tensor([29, 3, 3, 0])
    assert_close(dense(rows.take(chosen)), full[chosen])
    assert_close(dense(rows.keep(rows.values > 0.5)), full * (full > 0.5))
    assert_close(dense(rows.transposed()), full.T)


@pytest.mark.parametrize("n_rows", [1, 40, 3000])
def test_sparse_products(n_rows):
    (rows, full), (other, other_full) = rows_and_dense(n_rows, 300), rows_and_dense(300, 50, seed=1)
    table, left = torch.randn(300, 203), torch.randn(n_rows, 203)
    assert_close(rows.times(table), full @ table, atol=1e-4, rtol=1e-4)
    assert_close(rows.dots(left, table), (left @ table.T)[full > 0], atol=1e-4, rtol=1e-4)
    assert_close(rows.add_product(other, torch.ones(n_rows, 50)), 1 + full @ other_full)


def test_table_gradients():
    (rows, full), (cells, cells_full) = rows_and_dense(9, 40), rows_and_dense(9, 40, seed=1)
    table, step, picks = Table(40, 6), Step(torch.Generator()), torch.tensor([5, 5, 39])
    table.reset(step.random)
    values, weight = rows.values.requires_grad_(), table.weight.detach().clone().requires_grad_()
    full.requires_grad_()

    pooled = table.pool(rows, step).tanh()
    (table.dots(pooled, cells, step).sin().sum() + table.gather(picks, step).square().sum()).backward()
    (((full @ weight).tanh() @ weight.T)[cells_full > 0].sin().sum() + weight[picks].square().sum()).backward()

    gradient = torch.zeros(40, 6)
    row_updates.add_gradient(gradient, step.pieces[table])
    assert_close(gradient, weight.grad)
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

    row_updates.adagrad_step(table, squares, [row_updates.Piece(pattern, sources)], 0.3, on_sphere)
    assert_close(table, torch.nn.functional.normalize(expected) if on_sphere else expected)
    assert_close(squares, expected_squares)


@pytest.mark.parametrize("group_size", [1, 2, 5, 20])
def test_nearest_codes(group_size):
    points, codes = torch.randn(1000, group_size), torch.randn(37, group_size)
    distances = torch.cdist(points.double(), codes.double())
    found = distances.gather(1, nearest.nearest_codes(points, codes)[:, None])[:, 0]
    assert_close(found.square(), distances.amin(1).square(), atol=1e-5, rtol=0)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.05)])
def test_log_partition_and_its_gradients(monkeypatch, dtype, tolerance):
    monkeypatch.setattr(softmax, "training_dtype", lambda device: dtype)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((6, 4), (30, 4), (30,))]
    masked, weights = torch.rand(6, 30) < 0.3, torch.rand(6)
    found = softmax.log_partition(*inputs, masked.nonzero(as_tuple=True))
    expected = (inputs[0] @ inputs[1].T + inputs[2]).masked_fill(masked, -torch.inf).logsumexp(1)
    assert_close(found, expected, atol=tolerance, rtol=0)
    gradients = (torch.autograd.grad(result @ weights, inputs) for result in (found, expected))
    assert_close(*gradients, atol=tolerance, rtol=0)


@pytest.mark.parametrize("width", [1, 7, 300, 5000])
@pytest.mark.parametrize("k", [1, 10, 400])
def test_top_k_with_ties_and_excluded_entries(width, k):
    scores = torch.randn(7, width)
    scores[1] = scores[1].round()
    scores[2] = 0
    scores[3, torch.rand(width) < 0.99] = -torch.inf
    scores[4] = -torch.inf
    scores[5, ::256] += 9
    scores[6, torch.arange(width) % 256 < 5] += 9
    for row, found in zip(scores.tolist(), top_k.top_k(scores, k).tolist(), strict=True):
        expected = sorted((column for column in range(width) if row[column] > -np.inf), key=lambda c: -row[c])[:k]
        assert found == expected + [top_k.NO_ITEM] * (min(k, width) - len(expected))
