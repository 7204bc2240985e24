"""Results as tables, plots and notebook displays."""
