"""Validation: folds, held-out predictions and their scores."""
