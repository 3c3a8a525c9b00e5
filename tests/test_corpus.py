"""Real models against their own runtimes' outputs, and their exports against the runtimes that read them."""

import pytest

from modelport import UnsupportedError
from support.needs import CORPUS, CORPUS_SETS, corpus, corpus_case, node_modules

NAMES = sorted(path.parent.name for group in CORPUS_SETS for path in CORPUS.glob(f"{group}/*/case.json"))
NAMES = NAMES or ["no corpus"]
# TF.js's CPU backend needs minutes for the whole corpus, so these stand for each kind of model.
FOR_TFJS = [
    "graph-lstm-loop",
    "h5-teachable-machine",
    "human-faceboxes",
    "human-emotion",
    "keras2-gru-reset-after",
    "keras2-lstm-mask-zero",
    "keras3-functional-three-inputs",
    "pb-super-resolution",
    "sm-keras3-transformer",
    "sm-lstm-forecast",
    "tflite-flex-lstm",
    "tflite-float-hand-recrop",
    "tflite-if-wake-word",
    "tflite-int8-keyword-cnn",
]
# Its mask is the sigmoid of sums near 1,000, where XNNPACK's rounding shows. The file from TensorFlow's converter gives
# the same numbers as modelport's.
FOR_TFLITE = [name for name in NAMES if name != "human-blazepose-lite"]
EXPORTS = {"onnx": NAMES, "savedmodel": NAMES, "tfjs": FOR_TFJS, "tflite": FOR_TFLITE}


@pytest.mark.parametrize("name", NAMES)
def test_runs_as_its_own_runtime_does(name):
    case = corpus_case(name)
    import check

    assert check.check_run(case) is None


@pytest.mark.parametrize(("name", "target"), [(name, target) for target, names in EXPORTS.items() for name in names])
def test_its_export_gives_the_same_elsewhere(name, target):
    case = corpus_case(name)
    import check

    if target == "tfjs":
        node_modules()
    try:
        assert check.check_export(case, target) is None
    except UnsupportedError:
        assert name in check.REFUSABLE.get(target, ()) or target in case.spec.get("beyond", ())


REPORTS = sorted(path.parent.name for path in CORPUS.glob("reports/*/case.json")) or ["no corpus"]


@pytest.mark.parametrize("name", REPORTS)
def test_a_model_from_a_bug_report(name):
    node_modules()
    folder = corpus() / "reports" / name
    import check
    from cases import Case

    assert check.check_case(Case.at(folder)) is None
