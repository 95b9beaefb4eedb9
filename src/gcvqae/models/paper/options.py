from typing import Any, ClassVar, Self

from pydantic import model_validator

from gcvqae.models.gcvqae.options import require_whole_groups
from gcvqae.models.options import Options
from gcvqae.support.settings import Search, option


class Autoencoder(Options):
    """The options that every preset of the network has. A preset switches its parts on and off."""

    sampling: ClassVar[bool] = True
    copula: ClassVar[bool] = True
    trainer = f"{__package__}.network.AutoencoderTrainer"
    scorer = f"{__package__}.scorer.AutoencoderScorer"

    hidden: int = option(600, "Units in each hidden layer.", Search(choices=(200, 600, 1000)), ge=1, le=8192)
    latent: int = option(200, "Latent dimensions, M.", Search(choices=(100, 200, 400)), ge=1, le=4096)
    dropout: float = option(0.5, "Share of the input dropped in training.", Search(0.2, 0.8), ge=0, lt=1)
    start_sigma: float = option(1.0, "Standard deviation of z at the start.", Search(0.05, 2, log=True), gt=0, le=100)
    learning_rate: float = option(1e-3, "Adam's step size.", gt=0)
    batch_size: int | None = option(None, "Users in a step.", ge=1, le=65536)

    def suited_to(self, log: Any) -> dict[str, Any]:
        matrix = log.liked
        # Every step updates every weight, so steps are dear on a large catalogue.
        return {"batch_size": 128 if matrix.shape[1] < 8000 else 256 if matrix.shape[1] < 25000 else 500}


class Variational(Autoencoder):
    """Without quantisation, a KL term keeps the posterior near the prior."""

    kl_weight: float = option(0.2, "Final weight of the KL term.", Search(0.02, 1, log=True), ge=0)
    anneal_epochs: int = option(20, "Epochs over which that weight rises from zero.", ge=1)


class GCVQAEPaper(Autoencoder):
    """GC-VQAE as its paper writes it."""

    name: ClassVar[str] = "gcvqae-paper"

    group_size: int = option(5, "Dimensions in a quantised group, K.", Search(choices=(2, 5, 10)), ge=1)
    codes: int = option(256, "Vectors in the codebook.", Search(choices=(64, 256, 1024)), ge=2, le=32768)
    alpha: float = option(0.4, "Weight of the term that moves codes to the encoder's output.", ge=0)
    beta: float = option(0.2, "Weight of the term that moves the encoder's output to its codes.", ge=0)

    @model_validator(mode="after")
    def _whole_groups(self) -> Self:
        require_whole_groups(self.latent, self.group_size)
        return self


class GCVAE(Variational):
    """The paper's ablation with the copula and no quantisation."""

    name: ClassVar[str] = "gc-vae"


class VQVAE(GCVQAEPaper):
    """The paper's ablation with quantisation and independent noise."""

    name: ClassVar[str] = "vq-vae"
    copula: ClassVar[bool] = False


class GCVQAEStar(GCVQAEPaper):
    """The paper's ablation that quantises the encoder's output with no sampling."""

    name: ClassVar[str] = "gcvqae-star"
    sampling: ClassVar[bool] = False
    copula: ClassVar[bool] = False


class MultVAE(Variational):
    """A variational autoencoder with a multinomial likelihood and an annealed KL term."""

    name: ClassVar[str] = "mult-vae"  # Liang et al., 2018
    copula: ClassVar[bool] = False
