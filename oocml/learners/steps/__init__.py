"""Fitted transformers, as the steps that a scan applies to batches."""
