"""Finding out whether a function of a batch treats each row alone."""
