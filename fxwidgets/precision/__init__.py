"""Quantisation noise: measuring it, and finding the layers that must stay in float."""
