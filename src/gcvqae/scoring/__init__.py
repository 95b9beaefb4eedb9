"""From a request to lists, for any model. Nothing here imports PyTorch."""
