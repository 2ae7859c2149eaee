"""Scores of predictions, over many models and many sets of rows at once."""
