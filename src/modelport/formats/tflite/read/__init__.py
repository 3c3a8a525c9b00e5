"""Reads a TFLite file into the graph IR."""
