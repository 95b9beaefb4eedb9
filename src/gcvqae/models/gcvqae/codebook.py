"""Grouped vector quantisation against one shared codebook (the paper's Equation 8)."""

from gcvqae.kernels.arrays import Array, pick
from gcvqae.kernels.nearest import nearest_codes


def codes_of(latent: Array, codebook: Array) -> Array:
    """The number of each group's nearest code: users x groups."""
    group_size = codebook.shape[1]
    return nearest_codes(latent.reshape(-1, group_size), codebook).reshape(-1, latent.shape[1] // group_size)


def vectors_of(codes: Array, codebook: Array) -> Array:
    """Each user's codes, side by side."""
    return pick(codebook, codes.reshape(-1)).reshape(-1, codes.shape[1] * codebook.shape[1])


def quantised(latent: Array, codebook: Array | None) -> Array:
    return latent if codebook is None else vectors_of(codes_of(latent, codebook), codebook)
