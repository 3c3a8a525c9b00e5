"""The names that a `Preparation` chooses from. The command line lists them without importing NumPy."""

FITS = ("stretch", "crop", "letterbox")
DECODERS = ("classes", "image", "mask", "movenet", "od-api", "ssd", "tensors", "yolo")
USUAL_RANGES = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0))
