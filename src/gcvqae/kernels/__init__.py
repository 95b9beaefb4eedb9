"""Sparse and fused primitives. They know nothing of models."""
