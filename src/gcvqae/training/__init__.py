"""The one training loop and the gradient descent under it."""
