"""The paths that a GPU takes. With a GPU, the contract suite runs on it too, since it is the default device."""

import sys

import pytest
import torch
from logs import assert_same_lists, planted_log
from torch.utils._python_dispatch import TorchDispatchMode

import gcvqae
from gcvqae.models import options_for, registry
from gcvqae.training.run import Run

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
STEPPING = [name for name in registry() if name not in ("hybrid", "popular", "ease", "sparse-ease", "slim", "wmf")]


@pytest.fixture
def plain(monkeypatch):
    """bfloat16 products, and the plain expressions that a GPU runs in place of the kernels."""
    registry()
    for module in [module for key, module in sys.modules.items() if key.startswith("gcvqae.")]:
        if "compiled_for" in vars(module):
            monkeypatch.setattr(module, "compiled_for", lambda tensor: False)
        if "training_dtype" in vars(module):
            monkeypatch.setattr(module, "training_dtype", lambda device: torch.bfloat16)


def later_steps(name, device):
    """An epoch whose set-up and first step are done."""
    matrix, run = planted_log(400).liked, Run(device=torch.device(device))
    steps = options_for(name, {"batch_size": 128}).create(matrix, run).learner(matrix, run).epoch()
    next(steps)
    return steps


@pytest.mark.parametrize("name", ["hybrid", "gcvqae-paper", "wmf"])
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


@pytest.mark.parametrize("name", ["gcvqae", "gcvqae-paper", "cdae", "ngcf"])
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
def test_trained_on_a_gpu_and_loaded_on_a_cpu(name, tmp_path):
    model, users = gcvqae.train(planted_log(), name, epochs=5, device="cuda"), [f"u{user}" for user in range(12)]
    model.save(tmp_path / "m.gcvqae")
    assert_same_lists(gcvqae.load(tmp_path / "m.gcvqae", "cpu").recommend(users), model.recommend(users))
