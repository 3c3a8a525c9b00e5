"""Writes a TFLite file of builtin ops."""
