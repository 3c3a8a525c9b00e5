"""`view` shows a model's graph in Netron."""
