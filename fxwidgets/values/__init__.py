"""Nested values: reading input sets, flattening, copying and comparing."""
