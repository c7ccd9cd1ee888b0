"""The losses, where the backward pass starts."""
