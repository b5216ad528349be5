"""The ONNX targets and their searches.

The registry imports the two targets, so they import the ``onnx`` extra only on use.
"""
