"""Lazy views: selections, maps, concatenations and windows over sources."""
