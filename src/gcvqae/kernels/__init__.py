"""Numeric primitives. They know nothing of models."""
