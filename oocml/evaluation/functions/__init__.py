"""`cross_validate_ooc` and the functions that take its arguments."""
