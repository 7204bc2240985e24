"""Clusterers: k-means and Gaussian mixtures, and the labels of their training rows."""
