"""The paths that a GPU takes. With a GPU, the contract suite runs on it too, since it is the default device."""

import numpy as np
import pytest
import torch
from logs import assert_same_lists, planted_catalogue, planted_log, planted_pairs, table, timed, use_plain_expressions
from torch.utils._python_dispatch import TorchDispatchMode

import gcvqae
from gcvqae.data.baskets import Baskets
from gcvqae.models import options_for, registry
from gcvqae.models.next.network import Plan
from gcvqae.training.run import Run

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
NOT_STEPPING = "hybrid", "popular", "recent", "repeat", "content", "ease", "sparse-ease", "slim", "wmf"
STEPPING = [name for name in registry() if name not in NOT_STEPPING]


@pytest.fixture
def plain(monkeypatch):
    """bfloat16 products, and the plain expressions that a GPU runs in place of the kernels."""
    use_plain_expressions(monkeypatch)
    monkeypatch.setattr("gcvqae.kernels.softmax.training_dtype", lambda device: torch.bfloat16)
    monkeypatch.setattr(Run, "scoring_device", property(lambda run: run.device))


def later_steps(name, device):
    """An epoch whose set-up and first step are done."""
    log, run = planted_log(400), Run(device=torch.device(device))
    trainer = options_for(name, {"batch_size": 128}).resolved(log).build_trainer(run)
    examples = Plan(Baskets.of(log.histories, "none"), epochs=1) if name == "gcvqae-next" else log.liked
    steps = trainer.initialised(log).learner(examples, run).epoch()
    next(steps)
    return steps


def answers(model):
    users, items = ["u0", "u1", "nobody"], model.items
    return [
        model.recommend(users, k=100),
        model.recommend(users, include_seen=True, allow=items[::2], deny={"u1": items[:30]}),
        model.recommend(users, history=items[:2], allow={"u0": items[:9]}, variety=0.5),
        model.similar_items(items[:2]),
        model.similar_users("u0", k=3),
        model.explain(items[:3], user="u0"),
    ]


@pytest.mark.parametrize("name", [*registry(), "ease by users", "hybrid with no order"])
def test_scoring_on_tensors_gives_numpys_lists(name, monkeypatch):
    """As strictly as a GPU would: NumPy may not read a tensor, and one made with no device is on another."""
    pairs = [*planted_pairs(20 if name == "ease by users" else 100), ("u2", "flop")]
    ratings, times = [5] * (len(pairs) - 1) + [1], [1.6e9 + 1e4 * (place * 37 % 101) for place in range(len(pairs))]
    items = {"item_id": ["c0-0", "c0-1", "launch", "unsold"], "title": ["A x", "A y", "A z", "B"]}
    log = gcvqae.read(table(pairs, rating=ratings, timestamp=times), items=items)
    log = log.without_order() if name.endswith("no order") else log
    small = {"hidden": 16, "latent": 10, "width": 8, "pretraining_epochs": 1, "candidates": 55}
    options = registry()[name.split()[0]]
    model = gcvqae.train(
        log, options(**{key: small[key] for key in small if key in options.model_fields}), epochs=2, device="cpu"
    )
    expected = answers(model)

    use_plain_expressions(monkeypatch)
    monkeypatch.setattr(torch.Tensor, "__array__", lambda *_, **__: pytest.fail("NumPy read a tensor"))
    with torch.device("meta"):
        found = answers(gcvqae.Recommender(model.saved, torch.device("cpu")))
    for first, second in zip(found, expected, strict=True):
        column = "score" if "score" in first.table.column_names else "contribution"
        if column == "contribution":  # one that is all but zero may come or go
            first, second = ([value for value in result[column] if value > 0.01] for result in (first, second))
            assert first == pytest.approx(second, abs=2e-3)
        else:
            assert first["score"] == pytest.approx(second["score"], abs=2e-3)


@pytest.mark.parametrize("name", ["hybrid", "gcvqae-next", "gcvqae-paper", "wmf"])
def test_the_plain_expressions_learn_too(name, plain):
    options = options_for(name, {"gcvqae-paper": {"hidden": 32, "learning_rate": 0.01}}.get(name, {}))
    validation = gcvqae.train(planted_log(100), options, device="cpu").report.validation
    assert validation[name]["ndcg@20"] > 2 * validation["popular"]["ndcg@20"]


class Reads(TorchDispatchMode):
    """Notes the operations that have to read a tensor's values on the host."""

    def __init__(self):
        super().__init__()
        self.found = set()

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        name, keywords = operation.name(), keywords or {}
        reads = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output} & set(operation.tags)
        by_numbers = name == "aten::index.Tensor" and all(i is None or i.dtype != torch.bool for i in arguments[1])
        if reads and not by_numbers and keywords.get("output_size") is None:
            self.found.add(name)
        return operation(*arguments, **keywords)


@pytest.mark.parametrize("name", ["gcvqae", "gcvqae-next", "gcvqae-paper", "cdae", "ngcf"])
def test_no_shape_in_a_step_depends_on_values(name, plain):
    steps = later_steps(name, "cpu")
    with Reads() as reads:
        assert next(steps)[0] > 0
    assert not reads.found


@needs_gpu
@pytest.mark.parametrize("name", STEPPING)
def test_a_step_never_waits_for_the_gpu(name):
    steps = later_steps(name, "cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert next(steps)[1]["loss"].is_cuda
    finally:
        torch.cuda.set_sync_debug_mode("default")


@needs_gpu
@pytest.mark.parametrize("name", registry())
def test_trained_on_a_gpu_and_loaded_on_either(name, tmp_path):
    pairs, users = planted_pairs(), [f"u{user}" for user in range(12)]
    log = gcvqae.read(timed(pairs, np.arange(len(pairs)) % 50), items=planted_catalogue(pairs))
    model = gcvqae.train(log, name, epochs=5, device="cuda")
    model.save(tmp_path / "m.gcvqae")
    for device in ("cpu", "cuda"):
        assert_same_lists(gcvqae.load(tmp_path / "m.gcvqae", device).recommend(users), model.recommend(users))
