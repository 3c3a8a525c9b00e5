"""TFLite's ops in TensorFlow's, one file for each family. `registry.py` says how one is written."""
