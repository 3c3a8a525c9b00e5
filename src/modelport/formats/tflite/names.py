"""The names and marks by which TFLite files are known."""

FORMAT = "tflite"
SUFFIXES = (".tflite", ".lite", ".tfl")
BUNDLE_SUFFIX = ".task"
MODEL_IDENTIFIER = b"TFL3"
