"""Rows out of storage: the protocol, then one file a container or format."""
