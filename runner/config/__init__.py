"""From Hydra's composed config to typed settings."""
