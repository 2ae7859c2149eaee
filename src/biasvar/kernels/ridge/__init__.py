"""Least squares and ridge: by moments where they are accurate, and orthogonally otherwise."""
