"""Compiled pieces on plain arrays."""
