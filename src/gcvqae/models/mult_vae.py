"""Mult-VAE (Liang et al., 2018): the network of GC-VQAE's paper with no copula and no quantiser."""

from typing import ClassVar

from gcvqae.models.gcvqae_paper import Variational


class MultVAE(Variational):
    """A variational autoencoder with a multinomial likelihood and an annealed KL term."""

    name: ClassVar[str] = "mult-vae"
    copula: ClassVar[bool] = False
