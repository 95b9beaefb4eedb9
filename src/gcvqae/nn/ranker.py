"""A small network that corrects the scores of candidates from a few features of each."""

import torch
from torch import Tensor, nn

from gcvqae.nn.layers import Dense, Layer

_CACHED_ROWS = 32


class Ranker(Layer):
    """It adds to the first feature, and starts by adding nothing."""

    centre: Tensor
    spread: Tensor

    def __init__(self, n_features: int, hidden: int) -> None:
        super().__init__()
        self.first = Dense(n_features, hidden)
        self.output, self.direct = nn.Parameter(torch.zeros(hidden)), nn.Parameter(torch.zeros(n_features))
        self.register_buffer("centre", torch.zeros(n_features))
        self.register_buffer("spread", torch.ones(n_features))

    def reset(self, random: torch.Generator) -> None:
        self.first.reset(random)

    def forward(self, features: Tensor) -> Tensor:
        """rows x candidates scores, from rows x features x candidates."""
        weight, direct = self.first.weight / self.spread, self.direct / self.spread  # so features are never rescaled
        bias = self.first.bias - weight @ self.centre
        parts = []
        for block in features.split(_CACHED_ROWS if features.is_cpu else len(features)):
            hidden = torch.baddbmm(bias[:, None], weight.expand(len(block), -1, -1), block).sigmoid_()
            parts.append(torch.bmm((4 * self.output).expand(len(block), 1, -1), hidden))
        linear = torch.bmm(direct.expand(len(features), 1, -1), features)
        return (torch.cat(parts) + linear)[:, 0] + (features[:, 0] - direct @ self.centre)

    def become_mean_of(self, members: list["Ranker"]) -> None:
        """Their hidden units side by side."""
        self.centre.copy_(members[0].centre)
        self.spread.copy_(members[0].spread)
        self.first.weight.data.copy_(torch.cat([member.first.weight.data for member in members]))
        self.first.bias.data.copy_(torch.cat([member.first.bias.data for member in members]))
        self.output.data.copy_(torch.cat([member.output.data for member in members]) / len(members))
        self.direct.data.copy_(torch.stack([member.direct.data for member in members]).mean(0))
