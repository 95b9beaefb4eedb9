"""The copula, the quantiser and Equation 9, against the paper's literal forms."""

import pytest
import torch
from logs import planted_log
from torch.distributions import MultivariateNormal, Normal, kl_divergence
from torch.testing import assert_close

from gcvqae.kernels.tensor_rows import TensorRows
from gcvqae.models import options_for
from gcvqae.models.gcvqae.codebook import quantised
from gcvqae.models.gcvqae.copula import copula_noise
from gcvqae.scoring.weights import Weights
from gcvqae.training.negatives import NegativeSampler
from gcvqae.training.run import Run
from gcvqae.training.step import Step


def new_step(epochs_done=0):
    return Step(torch.Generator().manual_seed(0), epochs_done)


def build(name, **options):
    log = planted_log(20)
    trainer = options_for(name, options).resolved(log).build_trainer(Run(device=torch.device("cpu")))
    return trainer.initialised(log), TensorRows.on("cpu", log.liked)


def scorer_of(network):
    return network.options.build_scorer(Weights(network.arrays()))


def scores_of(network):
    return torch.from_numpy(scorer_of(network).score(planted_log(20).histories.liked))


def test_the_fast_copula_matches_cholesky_and_cdf():
    torch.manual_seed(0)
    n, zeta = 400_000, torch.tensor([0.9, -0.7, 0.3, 0.0]).double()
    mu, sigma = torch.tensor([1.0, -2.0, 0.0, 0.5]).double(), torch.tensor([0.5, 2.0, 1.0, 0.1]).double()
    covariance = torch.eye(4) + zeta.outer(zeta)
    xi = torch.randn(n, 4).double() @ torch.linalg.cholesky(covariance).T
    literal = Normal(mu, sigma).icdf(Normal(0, 1).cdf(xi / covariance.diagonal().sqrt()))
    fast = mu + sigma * copula_noise(zeta.float().expand(n, 4), new_step())

    assert_close(fast.mean(0), literal.mean(0), atol=0.015, rtol=0)
    assert_close(fast.var(0), literal.var(0), atol=0, rtol=0.015)
    assert_close(fast.T.corrcoef(), literal.T.corrcoef(), atol=0.008, rtol=0)
    assert fast.T.corrcoef()[0, 1] < -0.35


def test_each_group_becomes_its_nearest_code():
    latent, codebook = (torch.randn(shape, generator=new_step().random) for shape in ((7, 20), (16, 5)))
    nearest = [min(codebook, key=lambda code: (code - group).norm()) for group in latent.view(-1, 5)]
    assert_close(quantised(latent, codebook), torch.cat(nearest).view(7, 20))


ENCODER, DECODER = {"inference", "mean", "log_variance", "correlation"}, {"decoder", "output", "output_bias"}


@pytest.mark.parametrize(
    ("term", "moved"), [("likelihood", ENCODER | DECODER), ("codebook", {"quantiser"}), ("commitment", ENCODER)]
)
def test_what_each_term_of_equation_9_moves(term, moved):
    (model, histories), step = build("gcvqae-paper"), new_step()
    model.loss_terms(histories, step)[term].sum().backward()
    assert {name.split(".")[0] for name, w in model.named_parameters() if w.grad is not None and w.grad.any()} == moved
    assert bool(step.gradient_terms[model.correlation.table]) == ("correlation" in moved)


def literal_encoder(model, histories):
    x = torch.from_numpy(histories.to_scipy().toarray())
    unit = x / x.norm(dim=1, keepdim=True)
    return x, unit, torch.tanh(unit @ model.inference.table.weight + model.inference.bias)


def test_equation_9_written_out(monkeypatch):
    monkeypatch.setattr("gcvqae.kernels.softmax.training_dtype", lambda device: torch.float32)
    model, histories = build("gcvqae-star", dropout=0)
    x, _, features = literal_encoder(model, histories)
    z, codebook = model.mean(features), model.quantiser.codebook
    e = codebook[torch.cdist(z.view(-1, 5), codebook).argmin(1)].view_as(z)
    logits = torch.tanh(model.decoder(e)) @ model.output.weight.T + model.output_bias
    terms = model.loss_terms(histories, new_step())
    assert_close(terms["likelihood"], -(x * logits.log_softmax(1)).sum(1))
    assert_close(terms["codebook"], 0.4 * (z - e).square().sum(1))
    assert_close(terms["commitment"], 0.2 * (z - e).square().sum(1))
    assert_close(scores_of(model), logits)


@pytest.mark.parametrize("name", ["mult-vae", "gc-vae"])
def test_the_kl_term_is_that_of_the_full_gaussian(name):
    model, histories = build(name, dropout=0, latent=6, start_sigma=0.5)
    _, unit, features = literal_encoder(model, histories)
    mu, sigma = model.mean(features), (model.log_variance(features) / 2).exp()
    zeta = torch.zeros_like(mu)
    if name == "gc-vae":
        model.correlation.table.weight.data *= 8
        zeta = torch.tanh(unit @ model.correlation.table.weight + model.correlation.bias)
    scale = sigma / (1 + zeta.square()).sqrt()
    covariance = (torch.eye(6) + zeta[:, :, None] * zeta[:, None]) * (scale[:, :, None] * scale[:, None])
    expected = kl_divergence(MultivariateNormal(mu, covariance), MultivariateNormal(torch.zeros(6), torch.eye(6)))
    assert_close(model.loss_terms(histories, new_step(epochs_done=10))["kl"], 0.1 * expected)


def test_the_tuned_model_really_uses_its_copula_and_quantiser():
    (model, histories), step = build("gcvqae"), new_step()
    model.loss(histories, 2, NegativeSampler(model.item_counts, 20, 0.5, step.random), step).backward()
    assert model.correlation.weight.grad.any()
    from_codes = model.quantiser.codebook[scorer_of(model).codes(planted_log(20).histories)].flatten(1)
    logits = torch.nn.functional.normalize(from_codes) @ model.items.weight.T / model.options.temperature
    assert_close(scores_of(model), logits + model.options.popularity * model.item_counts.clamp(min=1).log())


def test_sampled_negatives_are_unbiased_and_own_items_are_marked():
    log, step = TensorRows.on("cpu", planted_log(80).liked), new_step()
    counts, group = torch.bincount(log.columns).float() ** 3, log.take(torch.arange(0, 40, 4))
    sampler, totals = NegativeSampler(counts, 40, 0.4, step.random), torch.zeros(2, 60)
    for _ in range(2000):
        negatives = sampler.draw(group, 2, step)
        totals.scatter_add_(1, negatives.items, 1 / negatives.chances)
    assert_close(totals / 2000, torch.ones(2, 60), atol=0.3, rtol=0)
    assert totals.mean() / 2000 == pytest.approx(1, abs=0.02)
    likes = torch.from_numpy(group.to_scipy().toarray()).view(2, 5, 60) > 0
    expected = likes.gather(2, negatives.items[:, None].expand(-1, 5, -1)) & negatives.chances[:, None].isfinite()
    assert_close(negatives.without_own(torch.zeros_like(negatives.chances), 10) < 0, expected)
