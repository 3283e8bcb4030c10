"""Runs the same operations in the view and in a plain directory, which is the model, and compares."""
