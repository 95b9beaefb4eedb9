"""Grouped vector quantisation against one shared codebook (the paper's Equation 8)."""

import torch
from torch import Tensor, nn

from gcvqae.kernels.dense import add_at, pick
from gcvqae.kernels.nearest import nearest_codes
from gcvqae.nn.layers import Layer
from gcvqae.nn.step import Step

_OBSERVED_GROUPS = 8192  # a sample of each step is enough to place a few hundred codes


class Quantiser(Layer):
    """Its codes learn from the gradient of a loss, or, with a `decay`, follow their groups' moving average."""

    def __init__(self, n_codes: int, group_size: int, scale: float = 1.0, decay: float | None = None) -> None:
        super().__init__()
        self.codebook = nn.Parameter(torch.empty(n_codes, group_size), requires_grad=decay is None)
        self.scale, self.decay = scale, decay

    def reset(self, random: torch.Generator) -> None:
        self.codebook.data.normal_(0, self.scale, generator=random)

    def codes(self, latent: Tensor) -> Tensor:
        """The number of each group's nearest code: users x groups."""
        group_size = self.codebook.shape[1]
        return nearest_codes(latent.reshape(-1, group_size), self.codebook).reshape(-1, latent.shape[1] // group_size)

    def forward(self, latent: Tensor, step: Step | None = None) -> Tensor:
        """Each group replaced by its nearest code. Gradients reach the codebook, not `latent`."""
        codes = self.codes(latent).flatten()
        if step is not None:
            n_codes, observed = len(self.codebook), codes[:_OBSERVED_GROUPS]
            if self.decay is not None:
                groups = nn.functional.pad(latent.detach().reshape(len(codes), -1)[: len(observed)], (0, 1), value=1)
                places = observed[:, None] * groups.shape[1] + torch.arange(groups.shape[1], device=codes.device)
                tally = add_at(groups.new_zeros(n_codes * groups.shape[1]), places.flatten(), groups.flatten())
                step.tallies[self] = tally.view(n_codes, -1)
            shares = codes.new_zeros(n_codes).scatter_add_(0, codes, torch.ones_like(codes)) / len(codes)
            step.readings["codes_used"] = (shares > 0).float().mean()
            step.readings["code_perplexity"] = torch.special.entr(shares).sum().exp()
        return pick(self.codebook, codes).view_as(latent)

    def absorb(self, tally: Tensor) -> None:
        """Move each code towards the mean of the groups that chose it. `tally` has their sum, then their count."""
        codebook, sums, counts = self.codebook.data, tally[:, :-1], tally[:, -1:]
        codebook += (1 - (self.decay or 0)) * (sums - counts * codebook) / counts.clamp(min=1)


def straight_through(latent: Tensor, quantised: Tensor) -> Tensor:
    """The value of `quantised`, with the gradient of `latent`."""
    return latent + (quantised - latent).detach()


def require_whole_groups(width: int, group_size: int) -> None:
    if width % group_size:
        raise ValueError(f"group_size={group_size} must divide the {width} latent dimensions.")
