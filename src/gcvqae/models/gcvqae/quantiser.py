"""How a codebook learns."""

import torch
from torch import Tensor, nn

from gcvqae.kernels.tensor_rows import add_at
from gcvqae.models.gcvqae.codebook import codes_of, vectors_of
from gcvqae.training.layers import Layer
from gcvqae.training.step import Step

_OBSERVED_GROUPS = 8192  # a sample of each step is enough to place a few hundred codes


class Quantiser(Layer):
    """Its codes learn from the gradient of a loss, or, with a `decay`, follow their groups' moving average."""

    def __init__(self, n_codes: int, group_size: int, scale: float = 1.0, decay: float | None = None) -> None:
        super().__init__()
        self.codebook = nn.Parameter(torch.empty(n_codes, group_size), requires_grad=decay is None)
        self.scale, self.decay = scale, decay

    def reset(self, random: torch.Generator) -> None:
        self.codebook.data.normal_(0, self.scale, generator=random)

    def forward(self, latent: Tensor, step: Step) -> Tensor:
        """Each group replaced by its nearest code. Gradients reach the codebook, not `latent`."""
        codes = codes_of(latent.detach(), self.codebook.detach())
        chosen = codes.flatten()
        if self.decay is not None:
            groups = latent.detach().reshape(len(chosen), -1)
            step.tallies[self] = self._tally(groups[:_OBSERVED_GROUPS], chosen[:_OBSERVED_GROUPS])
        shares = chosen.new_zeros(len(self.codebook)).scatter_add_(0, chosen, torch.ones_like(chosen)) / len(chosen)
        step.readings["codes_used"] = (shares > 0).float().mean()
        step.readings["code_perplexity"] = torch.special.entr(shares).sum().exp()
        return vectors_of(codes, self.codebook)

    def _tally(self, groups: Tensor, chosen: Tensor) -> Tensor:
        counted = nn.functional.pad(groups, (0, 1), value=1)
        width = counted.shape[1]
        places = chosen[:, None] * width + torch.arange(width, device=chosen.device)
        sums = add_at(counted.new_zeros(len(self.codebook) * width), places.flatten(), counted.flatten())
        return sums.view(-1, width)

    def absorb(self, tally: Tensor) -> None:
        """Move each code towards the mean of the groups that chose it. `tally` has their sum, then their count."""
        codebook, sums, counts = self.codebook.data, tally[:, :-1], tally[:, -1:]
        codebook += (1 - (self.decay or 0)) * (sums - counts * codebook) / counts.clamp(min=1)


def straight_through(latent: Tensor, quantised: Tensor) -> Tensor:
    """The value of `quantised`, with the gradient of `latent`."""
    return latent + (quantised - latent).detach()
