"""The built-in backends, installed as `armnn_backends`. Nothing in here is public."""
