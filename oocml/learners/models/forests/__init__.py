"""Forests whose training rows do not fit in memory. scikit-learn grows every tree."""
