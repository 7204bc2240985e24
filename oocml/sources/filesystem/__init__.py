"""Finding files, on this machine or behind a URL, and reading their bytes."""
