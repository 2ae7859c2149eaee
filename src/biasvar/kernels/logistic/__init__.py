"""Logistic regression: its likelihood, and the solvers for smooth and L1 penalties."""
