"""`Incremental` and `Subsampled`, and what they share with the searches."""
