"""TensorFlow's own files: SavedModels, frozen graphs and checkpoints."""
