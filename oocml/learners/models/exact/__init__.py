"""Models that follow from sums over the rows."""
