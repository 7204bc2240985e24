"""Files of named columns, which arrive as Arrow batches."""
