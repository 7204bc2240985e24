"""From views to batches: the read plan, prefetching and the DataLoader."""
