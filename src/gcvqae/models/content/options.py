from typing import ClassVar

from gcvqae.models.options import Options
from gcvqae.support.settings import Search, option


class Content(Options):
    """Items that are like the history's by their titles and attributes alone. New items count as any other."""

    name: ClassVar[str] = "content"
    trainer = f"{__package__}.trainer.ContentTrainer"
    scorer = f"{__package__}.scorer.ContentScorer"

    damping: float = option(0.75, "g: a feature counts as (its weight in the catalogue)^-g.", Search(0, 1), ge=0, le=2)
