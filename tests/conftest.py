import os

# Set before TensorFlow, Keras or modelport are imported.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("KERAS_BACKEND", "tensorflow")

# Tests must neither read nor fill the user's cache of compiled models. Those of the cache itself name a folder.
os.environ["MODELPORT_CACHE"] = "off"
