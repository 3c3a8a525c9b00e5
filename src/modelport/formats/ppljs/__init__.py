"""SenseTime's PPL.js container: `model.json` and `model.dat`."""
