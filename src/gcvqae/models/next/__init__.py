"""GC-VQAE with an encoder that sees order."""
