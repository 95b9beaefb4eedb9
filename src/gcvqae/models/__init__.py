"""The models, by their options. Importing these loads neither a scorer nor a trainer."""

from gcvqae.models.baselines.options import CDAE, CMN, NGCF, NeuMF
from gcvqae.models.content.options import Content
from gcvqae.models.gcvqae.options import GCVQAE
from gcvqae.models.hybrid.options import Hybrid
from gcvqae.models.linear.options import EASE, SLIM, SparseEASE
from gcvqae.models.next.options import GCVQAENext
from gcvqae.models.options import Options, options_for, registry
from gcvqae.models.paper.options import GCVAE, VQVAE, GCVQAEPaper, GCVQAEStar, MultVAE
from gcvqae.models.rules.options import Popular, Recent, Repeat
from gcvqae.models.wmf.options import WMF

DEFAULT = Hybrid.name

__all__ = [
    "CDAE",
    "CMN",
    "DEFAULT",
    "EASE",
    "GCVAE",
    "GCVQAE",
    "NGCF",
    "SLIM",
    "VQVAE",
    "WMF",
    "Content",
    "GCVQAENext",
    "GCVQAEPaper",
    "GCVQAEStar",
    "Hybrid",
    "MultVAE",
    "NeuMF",
    "Options",
    "Popular",
    "Recent",
    "Repeat",
    "SparseEASE",
    "options_for",
    "registry",
]
