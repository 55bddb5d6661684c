"""Where pictures and labels come from, and how they become model inputs."""
