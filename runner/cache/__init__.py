"""Stage outputs, kept by content."""
