"""Calls made in other processes."""
