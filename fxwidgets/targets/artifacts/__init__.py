"""Checking a file that was exported earlier: the option ``artifact``."""
