"""Training, evaluating and describing models, from files."""
