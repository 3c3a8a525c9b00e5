"""One function per TensorFlow op, and the builder that those functions emit ONNX into."""
