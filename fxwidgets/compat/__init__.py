"""The only code that touches private names of torch, onnx_ir or transformers."""
