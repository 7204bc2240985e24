"""Resuming a run, and telling whether a checkpoint belongs to it."""
