"""Searches in an ONNX export. Importing any of them needs the ``onnx`` extra."""
