"""Rows out of storage: the protocol, and containers in memory. File formats are in the folders."""
