"""Decoded copies of costly formats, in scratch or in a cache."""
