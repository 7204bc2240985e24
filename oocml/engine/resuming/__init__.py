"""Saving a run's learners, and loading them again."""
