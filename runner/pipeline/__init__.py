"""One run's stages."""
