"""Linear models with a convex loss, minimised over a few passes."""
