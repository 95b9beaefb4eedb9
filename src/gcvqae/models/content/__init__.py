"""Scores from the items' attributes, which new items have too."""
