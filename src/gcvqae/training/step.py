"""What a model's loss receives besides its batch."""

from collections import defaultdict
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from gcvqae.kernels.row_updates import GradientTerm
from gcvqae.kernels.tensor_rows import TensorRows


@dataclass
class Step:
    """One thread's share of a training step: its random numbers, and all that it wants changed afterwards."""

    random: torch.Generator
    epochs_done: float = 0.0
    gradient_terms: dict[nn.Module, list[GradientTerm]] = field(default_factory=lambda: defaultdict(list))
    tallies: dict[nn.Module, Tensor] = field(default_factory=dict)  # what each codebook is to absorb
    readings: dict[str, Tensor] = field(default_factory=dict)  # averaged into the epoch's record

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.random, device=self.random.device)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.random, device=self.random.device)

    def integers(self, high: int, *shape: int) -> Tensor:
        return torch.randint(high, shape, generator=self.random, device=self.random.device)

    def dropout(self, values: Tensor, rate: float) -> Tensor:
        if not rate:
            return values
        is_kept = self.uniform(*values.shape).ge_(rate)
        return values * is_kept.div_(1 - rate)

    def drop_entries(self, rows: TensorRows, rate: float) -> TensorRows:
        """Dropout for sparse rows."""
        kept = rows.masked(self.uniform(len(rows.values)) >= rate)
        return kept.with_values(kept.values / (1 - rate))
