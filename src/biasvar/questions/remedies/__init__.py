"""Changes that might lower a model's loss, and what each one gains."""
