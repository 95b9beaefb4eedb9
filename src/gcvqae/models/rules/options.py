from typing import ClassVar

from gcvqae.models.options import Options


class Popular(Options):
    """Items by how many users liked them."""

    name: ClassVar[str] = "popular"
    trainer = f"{__package__}.trainers.PopularTrainer"
    scorer = f"{__package__}.scorers.PopularScorer"
