"""Compiled metrics with the names and signatures of `sklearn.metrics`."""
