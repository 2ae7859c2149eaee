"""Plots and HTML: results in, pictures out."""
