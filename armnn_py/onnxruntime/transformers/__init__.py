"""The one part of ONNX Runtime's transformer tools that Optimum needs to run a model."""
