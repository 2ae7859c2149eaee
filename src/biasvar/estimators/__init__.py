"""Thin scikit-learn classes, each describing itself to the engine as a learner."""
