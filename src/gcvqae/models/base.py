"""What every model is: frozen options, and a network that scores sparse histories."""

from typing import Any, ClassVar, Generic, Self, TypeVar

import torch
from scipy.sparse import csr_array
from torch import Tensor

from gcvqae.data.matrix import column_lengths
from gcvqae.errors import GcvqaeError
from gcvqae.evaluation.holdout import Holdout
from gcvqae.kernels.shortlist import uses_shortlists
from gcvqae.kernels.sparse import SparseRows
from gcvqae.nn.layers import Layer
from gcvqae.support.memory import require_memory
from gcvqae.support.settings import Settings
from gcvqae.training.loop import Trace, train_epochs
from gcvqae.training.run import Run
from gcvqae.training.trainable import Trainable

# Weights, their gradient, two optimiser moments, the best copy so far, and one spare.
_COPIES_IN_TRAINING = 6


class Options(Settings):
    """A model's options. A default of None follows the statistics of the log."""

    name: ClassVar[str]

    def build(self, n_users: int, n_items: int) -> "Model":
        """A model of the right shape, with no weights set."""
        raise NotImplementedError

    def suited_to(self, matrix: csr_array) -> dict[str, Any]:
        """A value for each option whose default is None."""
        return {}

    def replace(self, **values: Any) -> Self:
        return type(self)(**self.model_dump(exclude_unset=True) | values)

    def resolved(self, matrix: csr_array) -> Self:
        return self.replace(
            **{key: value for key, value in self.suited_to(matrix).items() if getattr(self, key) is None}
        )

    def require_room(self, matrix: csr_array, run: Run) -> None:
        """Refuse a training that cannot run, before it starts. The estimate covers the refit too."""
        with torch.device("meta"):
            outline = self.build(*matrix.shape)
        if run.team.size > 1 and not outline.shares_work:
            raise GcvqaeError(
                f"{self.name} trains in one process. Ranks can share hybrid, gcvqae, sparse-ease or slim."
            )
        job, free = f"{self.name} on {matrix.shape[0]:,} users and {matrix.shape[1]:,} items", None
        if run.device.type == "cuda":
            torch.cuda.empty_cache()
            free = torch.cuda.mem_get_info(run.device)[0]
        require_memory(outline.training_bytes(matrix), job, outline.advice_when_too_big, free)

    def blank(self, matrix: csr_array, run: Run) -> Any:
        """A model of the shape of `matrix` that has only counted its items."""
        with torch.device(run.device):
            model = self.build(*matrix.shape)
        model.count_items(matrix)
        return model

    def create(self, matrix: csr_array, run: Run) -> "Model":
        """A model that is ready to learn from `matrix`."""
        (options := self.resolved(matrix)).require_room(matrix, run)
        model = options.blank(matrix, run)
        model.initialise(matrix, run)
        return model


OptionsType = TypeVar("OptionsType", bound=Options)


class Model(Trainable, Generic[OptionsType]):
    """It never sees raw ids, and never ranks, filters, saves or prints."""

    item_counts: Tensor
    exports_to_onnx = can_shortlist = False
    advice_when_too_big = "Use the model sparse-ease or gcvqae, or smaller options."

    def __init__(self, options: OptionsType, n_users: int, n_items: int) -> None:
        super().__init__()
        self.options, self.label, self.n_users, self.n_items = options, options.name, n_users, n_items
        self.register_buffer("item_counts", torch.empty(n_items))

    def training_bytes(self, matrix: csr_array) -> float:
        return 4.0 * _COPIES_IN_TRAINING * sum(weight.numel() for weight in self.parameters()) + 32.0 * matrix.nnz

    def count_items(self, matrix: csr_array) -> None:
        self.item_counts.copy_(torch.from_numpy(column_lengths(matrix)))

    def initialise(self, matrix: csr_array, run: Run) -> None:
        random = run.random()
        for layer in self.modules():
            if isinstance(layer, Layer):
                layer.reset(random)

    def fit(self, matrix: csr_array, run: Run, epochs: int | None = None, validation: Holdout | None = None) -> Trace:
        return train_epochs(self, matrix, run, epochs, validation)

    def refitted(self, matrix: csr_array, run: Run, trace: Trace) -> "Model":
        """A model that has learnt from all of `matrix`, with the choices that this one made on validation."""
        model = self.options.blank(matrix, run)
        model.initialise(matrix, run)
        model.fit(matrix, run, trace.best_epoch)
        return model

    def updated(self, matrix: csr_array, run: Run, trace: Trace) -> "Model":
        """A model for `matrix`, which has this one's users and items first and may have more."""
        return self.refitted(matrix, run, trace)

    @property
    def has_shortlists(self) -> bool:
        return self.can_shortlist and uses_shortlists(self.item_counts)

    @property
    def is_personal(self) -> bool:
        """Whether scores depend on the history."""
        return True

    def follow_time(self, recency: csr_array) -> None:
        """Learn from how recent each like is. Training and validation have been blind to that."""

    def forget_users(self) -> None:
        """Remove, in place, every weight that is about one user."""

    def item_vectors(self) -> Tensor | None:
        """Rows whose cosine measures how alike two items are, if the model has such."""
        return None

    def user_vectors(self, histories: SparseRows) -> Tensor | None:
        """The same for users."""
        return None

    def codes(self, histories: SparseRows) -> Tensor | None:
        """Each history's discrete codes, if the model quantises."""
        return None


def holds_histories(options: Options) -> GcvqaeError:
    return GcvqaeError(
        f"This {options.name} model's own weights record who liked what, so it cannot be saved without histories. "
        "Train hybrid, gcvqae or sparse-ease to share."
    )
