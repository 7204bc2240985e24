"""The `Source` protocol and containers in memory. File formats are in the subfolders."""
