"""What users call: cross-validation, searches, `Incremental`, and their results."""
