"""TensorFlow.js: `model.json`, its weight shards, and the graph or layers that it describes."""
