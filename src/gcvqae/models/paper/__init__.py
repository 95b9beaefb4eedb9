"""GC-VQAE as published (Wang et al., CIKM 2021, Equations 1 to 9), its ablations, and Mult-VAE."""
