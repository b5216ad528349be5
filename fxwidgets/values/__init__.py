"""Nested values: reading input sets, taking them apart, copying and comparing."""
