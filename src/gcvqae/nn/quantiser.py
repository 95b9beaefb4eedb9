"""Grouped vector quantisation against one shared codebook (the paper's Equation 8)."""

import torch
from torch import Tensor, nn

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
            groups = latent.detach().reshape(len(codes), -1)
            step.afterwards.append(lambda: self.absorb(groups[:_OBSERVED_GROUPS], codes[:_OBSERVED_GROUPS]))
            shares = torch.bincount(codes, minlength=len(self.codebook)) / len(codes)
            step.readings["codes_used"] = (shares > 0).float().mean()
            step.readings["code_perplexity"] = torch.special.entr(shares).sum().exp()
        return self.codebook.index_select(0, codes).view_as(latent)

    def absorb(self, groups: Tensor, codes: Tensor) -> None:
        """Move each code towards the mean of the groups that chose it."""
        if self.decay is not None:
            codebook = self.codebook.data
            counts = torch.bincount(codes, minlength=len(codebook))[:, None]
            sums = codebook.new_zeros(codebook.shape[::-1]).index_add_(1, codes, groups.T).T
            codebook += (1 - self.decay) * (sums - counts * codebook) / counts.clamp(min=1)


def straight_through(latent: Tensor, quantised: Tensor) -> Tensor:
    """The value of `quantised`, with the gradient of `latent`."""
    return latent + (quantised - latent).detach()


def require_whole_groups(width: int, group_size: int) -> None:
    if width % group_size:
        raise ValueError(f"group_size={group_size} must divide the {width} latent dimensions.")
