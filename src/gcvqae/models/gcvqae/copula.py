"""A Gaussian copula with covariance I + zeta zeta' (the paper's Equations 3 to 6), in O(M) a user."""

from torch import Tensor

from gcvqae.training.step import Step


def copula_noise(zeta: Tensor, step: Step) -> Tensor:
    """Standard normal marginals, correlated by the copula.

    eps + zeta eta has covariance I + zeta zeta'. With Gaussian marginals the CDF and inverse CDF of Equation 6
    cancel, which leaves a division by each standard deviation.
    """
    independent, shared = step.normal(*zeta.shape), step.normal(len(zeta), 1)
    return independent.addcmul(zeta, shared) * (1 + zeta.square()).rsqrt()


def correlation_log_determinant(zeta: Tensor) -> Tensor:
    squares = zeta.square()
    return squares.sum(1).log1p() - squares.log1p().sum(1)
