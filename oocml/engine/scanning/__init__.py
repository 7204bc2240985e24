"""One pass in this process: buffers become each fold's batches, which go through shared steps."""
