"""The facts that a model may hold about each item. `item_facts` works them out, and scoring needs only their names."""

from gcvqae.models.hybrid.past import KINDS

HALF_LIVES = {"trend_short": 1 / 100, "trend": 1 / 25, "trend_long": 1 / 6}  # as shares of the log's events
FACTS = (*HALF_LIVES, "repeated", "rating", "disliked", "new", "found_by_network", "found_by_smooth", *KINDS)
