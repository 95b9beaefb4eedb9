"""The neural baselines of the GC-VQAE paper. They score through PyTorch."""
