"""Fits of scikit-learn's meta-estimators, which fit each member in its own way."""
