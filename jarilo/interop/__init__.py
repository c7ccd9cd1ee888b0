"""Other programs' formats: ONNX and PyTorch's weights."""
