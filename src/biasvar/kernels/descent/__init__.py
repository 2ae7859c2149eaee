"""Gradient descent: on a linear model's loss, and on a user's own function."""
