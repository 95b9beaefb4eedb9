"""Comparing, tuning, and repeating the paper."""
