"""The same passes on joblib's or Dask's workers."""
