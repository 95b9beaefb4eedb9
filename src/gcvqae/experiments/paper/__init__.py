"""The experiments of the GC-VQAE paper."""
