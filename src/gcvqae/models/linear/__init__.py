"""Regressions of each item on other items."""
