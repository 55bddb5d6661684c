"""The timing loop, statistics and the machine's description."""
