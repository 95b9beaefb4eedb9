from typing import ClassVar

from gcvqae.models.options import Options
from gcvqae.support.settings import Search, option


class CDAE(Options):
    """A denoising autoencoder with one hidden layer and an input node for each user."""

    name: ClassVar[str] = "cdae"
    trainer = f"{__package__}.cdae.CDAETrainer"
    scorer = f"{__package__}.cdae.CDAEScorer"

    hidden: int = option(200, "Hidden units.", Search(choices=(50, 100, 200, 400)), ge=1, le=8192)
    corruption: float = option(0.5, "Share of the input dropped in training.", Search(0.2, 0.9), ge=0, lt=1)
    user_dropout: float = option(0.5, "How often a user's own node is dropped, as it is for a new user.", ge=0, le=1)
    negative_weight: float = option(0.2, "Weight of an item that is not liked.", Search(0.02, 1, log=True), gt=0)
    l2: float = option(0.01, "Regularisation of the vectors that a step uses.", Search(1e-3, 1, log=True), ge=0)
    negatives: int = option(512, "Items sampled to stand for those.", ge=1, le=2**20)
    learning_rate: float = option(0.03, "Adagrad's step size.", Search(0.005, 0.1, log=True), gt=0)
    batch_size: int = option(256, "Users in a step.", ge=1, le=65536)


class CMN(Options):
    """Attention, in several hops, over the other users of an item."""

    name: ClassVar[str] = "cmn"
    trainer = f"{__package__}.cmn.CMNTrainer"
    scorer = f"{__package__}.cmn.CMNScorer"

    width: int = option(50, "Dimensions of a vector.", Search(choices=(32, 50, 100)), ge=1, le=1024)
    hops: int = option(2, "Rounds of attention.", Search(choices=(1, 2, 3)), ge=1, le=8)
    neighbours: int = option(16, "Most users of an item that are attended to, chosen at random.", ge=1, le=1024)
    pretraining_epochs: int = option(
        30, "Epochs of pairwise matrix factorisation that m and e start from.", ge=0, le=1000
    )
    l2: float = option(0.006, "Regularisation of the vectors that a step uses.", Search(1e-3, 0.05, log=True), ge=0)
    vector_rate: float = option(0.15, "Adagrad's step size for the vectors.", Search(0.02, 0.3, log=True), gt=0)
    learning_rate: float = option(1e-4, "Adam's step size for the layers.", gt=0)
    batch_size: int = option(2048, "Likes in a step. Each has four negatives.", ge=1, le=2**20)


class NeuMF(Options):
    """Neural matrix factorisation."""

    name: ClassVar[str] = "neumf"
    trainer = f"{__package__}.neumf.NeuMFTrainer"
    scorer = f"{__package__}.neumf.NeuMFScorer"

    factors: int = option(64, "Size of the product branch; the tower is 4, 2 and 1 times it.", ge=1, le=1024)
    l2: float = option(0.01, "Regularisation of the vectors that a step uses.", Search(1e-4, 0.1, log=True), ge=0)
    vector_rate: float = option(0.1, "Adagrad's step size for the vectors.", Search(0.02, 0.3, log=True), gt=0)
    learning_rate: float = option(1e-3, "Adam's step size for the layers.", gt=0)
    batch_size: int = option(2048, "Likes in a step. Each has four negatives.", ge=1, le=2**20)


class NGCF(Options):
    """Vectors propagated over the graph of users and items."""

    name: ClassVar[str] = "ngcf"
    trainer = f"{__package__}.ngcf.NGCFTrainer"
    scorer = f"{__package__}.ngcf.NGCFScorer"

    width: int = option(64, "Dimensions of each layer.", Search(choices=(32, 64, 128)), ge=1, le=1024)
    layers: int = option(3, "Rounds of propagation.", Search(choices=(1, 2, 3)), ge=1, le=8)
    dropout: float = option(0.1, "Message dropout.", Search(0, 0.4), ge=0, lt=1)
    l2: float = option(0.003, "Regularisation of the vectors that a step uses.", Search(1e-5, 0.03, log=True), ge=0)
    learning_rate: float = option(0.03, "Adam's step size.", Search(3e-3, 0.1, log=True), gt=0)
    batch_size: int = option(65536, "Likes in a step. A step crosses the whole graph, so it is large.", ge=1, le=2**22)
