"""The compiled path. `choice` decides on it, and only then is numba imported."""
