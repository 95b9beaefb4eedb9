from typing import Any, ClassVar, Literal

from gcvqae.models.options import Options, order_option
from gcvqae.support.settings import Search, option


class Popular(Options):
    """Items by how many users liked them."""

    name: ClassVar[str] = "popular"
    trainer = f"{__package__}.trainers.PopularTrainer"
    scorer = f"{__package__}.scorers.PopularScorer"


class Recent(Options):
    """Recent best sellers."""

    name: ClassVar[str] = "recent"
    trainer = f"{__package__}.trainers.RecentTrainer"
    scorer = f"{__package__}.scorers.RecentScorer"

    order: Literal["times", "rows", "none"] | None = order_option()
    half_life: float = option(
        0.04, "An event counts half once this share of events has come after it.", Search(0.003, 1, log=True), gt=0
    )

    def suited_to(self, log: Any) -> dict[str, Any]:
        return {"order": log.order}


class Repeat(Recent):
    """The user's own items, by their decayed counts, and then recent best sellers. It is for `include_seen`."""

    name: ClassVar[str] = "repeat"
    scorer = f"{__package__}.scorers.RepeatScorer"

    decay: float = option(0.97, "What an event keeps from one basket to the next.", Search(0.7, 1), gt=0, le=1)
