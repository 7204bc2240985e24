"""Formats that hold arrays. Each is a `Sliced`, in a `Catalog` if a file can hold several."""
