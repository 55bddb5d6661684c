"""What a model's outputs mean: parity and metrics."""
