"""Each other model's core equation against a slow, literal version."""

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array
from sklearn.linear_model import ElasticNet
from torch.nn.functional import binary_cross_entropy_with_logits, leaky_relu, normalize
from torch.testing import assert_close

import gcvqae
from gcvqae.data.histories import Histories
from gcvqae.kernels.tensor_rows import TensorRows
from gcvqae.models import options_for
from gcvqae.models.baselines.pairwise import PairSampler
from gcvqae.training.negatives import NegativeSampler
from gcvqae.training.step import Step


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def fitted(name, shape=(40, 14), epochs=2, **options):
    x = (np.random.default_rng(0).random(shape) < 0.3).astype(np.float32)
    x[np.arange(max(shape)) % shape[0], np.arange(max(shape)) % shape[1]] = 1
    scorer = gcvqae.train(csr_array(x), options_for(name, options), epochs=epochs, device="cpu").scorer.model
    return getattr(scorer, "network", scorer), x.astype(float), TensorRows.on("cpu", csr_array(x))


def scores_of(scorer, x):
    return scorer.score(scorer.inputs(Histories.of_items([np.flatnonzero(row) for row in x], scorer.n_items)))


def weights_of(scorer):
    return scores_of(scorer, np.eye(scorer.n_items))


def regularised_gram(x, l2=2, p=0.4, b=0.3):
    gram = x.T @ np.diag(x.sum(1) ** -b) @ x
    return gram, gram + np.diag(l2 + gram.diagonal() * p / (1 - p))


@pytest.mark.parametrize("shape", [(40, 14), (9, 30)], ids=["by items", "by users"])
@pytest.mark.parametrize(("name", "exact"), [("ease", {}), ("sparse-ease", {"sweeps": 500, "tolerance": 0})])
def test_ease_is_a_ridge_regression_of_each_item_on_the_others(name, exact, shape):
    model, x, _ = fitted(name, shape, l2=2, dropout=0.4, user_damping=0.3, item_damping=0.2, **exact)
    (gram, system), expected = regularised_gram(x), np.zeros((shape[1], shape[1]))
    for item in range(shape[1]):
        others = [other for other in range(shape[1]) if other != item and (name == "ease" or gram[other, item] > 0)]
        expected[others, item] = np.linalg.solve(system[np.ix_(others, others)], gram[others, item])
    np.testing.assert_allclose(weights_of(model), expected * np.divide.outer(x.sum(0), x.sum(0)) ** 0.2, atol=2e-5)


@pytest.mark.parametrize("name", ["sparse-ease", "slim"])
def test_passing_over_users_of_one_neighbour_changes_no_weight(name, monkeypatch):
    usual, _, _ = fitted(name, shape=(300, 14), neighbours=3, l2=2)
    monkeypatch.setattr("gcvqae.kernels.local_problem.CACHED_USERS", 0)
    as_if_large, _, _ = fitted(name, shape=(300, 14), neighbours=3, l2=2)
    assert usual.matrix.values.any()
    np.testing.assert_allclose(weights_of(as_if_large), weights_of(usual), atol=1e-5)


def test_an_item_with_few_users_has_fewer_weights():
    model, x, _ = fitted("sparse-ease", shape=(12, 60), neighbours=10)
    n_weights, n_users = (model.matrix.to_scipy().toarray() != 0).sum(0), x.sum(0)
    assert n_users.min() < 3 and (n_weights == np.minimum(n_users + 1, 10)).all()


def test_sparse_ease_keeps_the_nearest_neighbours():
    model, x, _ = fitted("sparse-ease", neighbours=4)
    gram, _ = regularised_gram(x)
    closeness = gram / np.sqrt(gram.diagonal())[:, None] * (1 - np.eye(14))
    for item, kept in enumerate(model.matrix.to_scipy().toarray().T != 0):
        assert kept.sum() == 4 and closeness[kept, item].min() > 0.98 * closeness[~kept, item].max()


def test_slim_is_a_non_negative_elastic_net():
    model, x, _ = fitted("slim", l1=0.5, l2=3, sweeps=2000, tolerance=0)
    for item, found in enumerate(weights_of(model).T):
        net = ElasticNet(alpha=3.5 / 40, l1_ratio=0.5 / 3.5, positive=True, fit_intercept=False, tol=1e-10)
        np.testing.assert_allclose(found, net.fit(x * (np.arange(14) != item), x[:, item]).coef_, atol=1e-4)


def test_wmf_users_and_items_solve_their_ridge_problems():
    model, x, _ = fitted("wmf", epochs=200, factors=4, unobserved_weight=0.2, l2=0.03)

    def solve(likes, others):
        shared = 0.2 * others.T @ others + 0.03 * (likes.sum() + 0.2 * len(others)) * np.eye(4)
        return np.linalg.solve(others.T @ np.diag(likes) @ others + shared, others.T @ likes)

    items = model.table
    users = np.array([solve(row, items) for row in x])
    np.testing.assert_allclose(scores_of(model, x), users @ items.T, atol=1e-4)
    np.testing.assert_allclose(items, [solve(column, users) for column in x.T], atol=5e-3)


def test_cdae_scores_and_loss():
    model, x, histories = fitted("cdae", corruption=0, user_dropout=0, l2=0, hidden=5)
    x, users, step = torch.tensor(x).float(), torch.arange(40), Step(torch.Generator())

    def logits(nodes):
        hidden = torch.tanh(normalize(x) @ model.input.weight + nodes + model.hidden_bias)
        return hidden @ model.output.weight.T + model.output_bias

    assert model.users.weight.any()
    assert_close(model.score(histories), logits(0))
    assert_close(model.score_known(histories, users), logits(model.users.weight))
    expected = binary_cross_entropy_with_logits(logits(model.users.weight), x, 0.2 + 0.8 * x, reduction="sum") / 40
    assert_close(model.loss(histories, users, NegativeSampler(model.item_counts, 14, 0, step.random), step), expected)


def assert_known_scores(model, histories, pair_score):
    expected = torch.tensor([[pair_score(user, item) for item in range(14)] for user in range(40)])
    assert_close(model.score_known(histories, torch.arange(40)), expected, atol=1e-4, rtol=1e-4)


def test_neumf_joins_a_product_and_a_tower():
    model, _, histories = fitted("neumf", factors=3)
    first = torch.cat([model.user_half.weight, model.item_half.weight], 1)
    last = torch.cat([model.product_weights, model.tower_output.weight[0]])

    def pair_score(user, item):
        p, q = model.users.weight[user], model.items.weight[item]
        tower = (first @ torch.cat([p[3:], q[3:]]) + model.user_half.bias + model.item_half.bias).relu()
        return last @ torch.cat([p[:3] * q[:3], model.second(tower).relu()]) + model.tower_output.bias

    assert_known_scores(model, histories, pair_score)


def test_cmn_attends_to_the_other_users_of_an_item():
    model, x, histories = fitted("cmn", epochs=5, width=4, neighbours=40, pretraining_epochs=3)
    m, c, e = model.users.weight, model.external.weight, model.items.weight

    def pair_score(user, item):
        others = [other for other in np.flatnonzero(x[:, item]) if other != user]
        z = m[user] + e[item]
        o = (m[others] @ z).softmax(0) @ c[others]
        z = (model.between_hops[0](z) + o).relu()
        o = (m[others] @ z).softmax(0) @ c[others]
        return model.output @ model.hidden(torch.cat([m[user] * e[item], o])).relu()

    assert_known_scores(model, histories, pair_score)


def test_ngcf_propagates_over_the_normalised_graph():
    model, x, histories = fitted("ngcf", width=4)
    adjacency = torch.tensor(np.block([[np.zeros((40, 40)), x], [x.T, np.zeros((14, 14))]])).float()
    laplacian, layers = adjacency / adjacency.sum(0).outer(adjacency.sum(0)).sqrt(), [model.nodes.weight]
    for layer in model.rounds:
        e = layers[-1]
        layers.append(
            leaky_relu(layer.of_sum((laplacian + torch.eye(54)) @ e) + layer.of_product(laplacian @ e * e), 0.2)
        )
    vectors = torch.cat([layers[0], *map(normalize, layers[1:])], 1)
    assert_known_scores(model, histories, lambda user, item: vectors[user] @ vectors[40 + item])
    assert_close(model.completer(histories)(model.nodes.weight[:40]), vectors[:40])


def test_sampled_pairs_are_likes_and_no_like_is_used_as_a_negative():
    _, x, histories = fitted("popular")
    users, items, usable = PairSampler(histories.to_scipy(), "cpu").draw(500, Step(torch.Generator().manual_seed(0)))
    liked = torch.tensor(x)[users[:, :, None], items[:, None]] > 0
    assert liked[..., 0].all() and torch.equal(usable, ~liked[..., 1:])


def test_an_items_predictability_is_a_mean_over_its_own_users():
    x = (np.random.default_rng(0).random((40, 14)) < 0.4).astype(np.float32)
    x[:, 0] = 1
    hybrid = gcvqae.train(csr_array(x), options_for("hybrid", {"width": 8}), epochs=2, device="cpu").scorer.model
    table, scores = hybrid.item_vectors(), x @ hybrid.parts["smooth"].matrix.to_scipy().toarray()
    users = x @ table
    by_part = {
        "network": 5 * users @ table.T / np.linalg.norm(users, axis=1, keepdims=True),
        "smooth": np.sign(scores) * np.log1p(100 * abs(scores)),
    }
    for part, of_pairs in by_part.items():
        np.testing.assert_allclose(hybrid.tables.facts[f"found_by_{part}"], (of_pairs * x).sum(0) / x.sum(0), atol=1e-4)
