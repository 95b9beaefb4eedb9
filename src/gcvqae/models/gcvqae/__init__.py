"""GC-VQAE tuned for accuracy and speed: one table of unit item vectors serves as encoder and decoder."""
