"""Reference models, whose held-out loss shows how much of a model's loss is not noise."""
