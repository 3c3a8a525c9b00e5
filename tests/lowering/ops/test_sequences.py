import numpy as np
import tensorflow as tf

from support.ops import case, check, each, fed, graph_case, random

LOGITS = {"inputs": random(12, 3, 4), "sequence_length": fed([12, 0, 7])}


def distances(hypothesis, truth, normalize):
    return tf.edit_distance(tf.sparse.from_dense(hypothesis), tf.sparse.from_dense(truth), normalize)


CASES = [
    *(
        case("CTCGreedyDecoder", **LOGITS, merge_repeated=m, blank_index=blank)
        for m in (False, True)
        for blank in (-1, 0)
    ),
    case("CTCGreedyDecoder", inputs=fed([[[0, 1.0]]], np.float64), sequence_length=fed([1])),
    case("CTCGreedyDecoder", inputs=random(2, 1, 3), sequence_length=fed([3]), fails="length is above"),
    *(
        case(
            "CTCBeamSearchDecoder",
            inputs=random(15, 4, classes, seed=width),
            sequence_length=fed([15, 3, 9, 14]),
            beam_width=width,
            top_paths=min(width, 3),
            merge_repeated=merges,
        )
        for classes in (3, 12)
        for width in (1, 2, 5, 100)
        for merges in (False, True)
    ),
    case("CTCBeamSearchDecoder", **LOGITS, beam_width=4, top_paths=1),
    case("CTCBeamSearchDecoder", **LOGITS, beam_width=4, top_paths=2, fails="fewer than"),
    *(
        graph_case("EditDistance", distances, hypothesis=first, truth=second, normalize=normalize)
        for normalize in (False, True)
        for first, second in (
            (random(2, 3, 8, dtype=np.int64, low=0, high=3), random(2, 3, 6, dtype=np.int64, low=0, high=3)),
            (fed([["a", "b"], ["", ""], ["c", ""], ["", ""]]), fed([["b"], ["c"], [""], [""]])),
        )
    ),
]


@each(CASES)
def test_matches_tensorflow(case):
    check(case)
