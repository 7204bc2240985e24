"""Writing predictions, with the columns that are kept beside them."""
