"""Small SAFT models, made with modelport's own writer."""

import numpy as np

import modelport

NGRAMS = "continuous-bag-of-ngrams(include_terminators=true,id_dim={},size={})".format
SCRIPTS = "continuous-bag-of-relevant-scripts"
FEATURES = [
    f"{NGRAMS(31, 1)} {NGRAMS(29, 5)}",
    f"{SCRIPTS} {SCRIPTS}(script_detector_name=approx-unicode-script-detector,num_supported_scripts=26)",
    f"{NGRAMS(23, 2)} {NGRAMS(37, 3)}",
]
PARAMETERS = {
    "supported_languages": "aa,bb,cc,dd",
    "language_identifier_features": ";".join(FEATURES),
    "lang_id_lowercase_input": "true",
    "min_text_size_in_bytes": "3",
    "per_lang_reliability_thresholds": "aa=0.3,bb=0.8",
}
SHAPES = {
    "embedding_0": (31, 4),
    "embedding_1": (26, 2),
    "embedding_2": (37, 6),
    "layer_0/weights": (24, 7),
    "layer_0/bias": (7,),
    "layer_1/weights": (7, 4),
    "layer_1/bias": (4,),
}
MIXED = {"embedding_0": "uint4", "embedding_1": "uint8", "layer_0/weights": "bfloat16"}


def arrays():
    random = np.random.default_rng(3)
    return {name: random.normal(size=shape).astype(np.float32) for name, shape in SHAPES.items()}


def write_model(path, weights=None, parameters=None, **options):
    changed = arrays() | (weights or {})
    modelport.save_weights(changed, path, "saft", parameters=PARAMETERS | (parameters or {}), **options)
    return path
