"""PyTorch, running the model's own module."""
