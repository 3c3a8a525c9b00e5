"""The builtin ops that are TensorFlow's under another name, with the same inputs. Reader and writer share them."""


def _pairs(text: str) -> dict[str, str]:
    """`A_B` stands for `A_B=AB`, in TensorFlow's capitals."""
    entries = (entry.partition("=") for entry in text.split())
    return {builtin: op or builtin.title().replace("_", "") for builtin, _, op in entries}


ELEMENTWISE = _pairs(
    """ABS ADD=AddV2 ATAN2 BITWISE_XOR CEIL COS ELU EQUAL EXP FLOOR FLOOR_DIV FLOOR_MOD GREATER GREATER_EQUAL LESS
    LESS_EQUAL LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC=Sigmoid MAXIMUM MINIMUM MUL NEG NOT_EQUAL POW RELU RELU6
    RIGHT_SHIFT ROUND RSQRT SELECT_V2 SIGN SIN SQRT SQUARE SQUARED_DIFFERENCE SUB TANH"""
)
OTHERS = _pairs("BROADCAST_ARGS LOG_SOFTMAX RANK SEGMENT_SUM SELECT WHERE ZEROS_LIKE")
MOVING = _pairs(
    """BATCH_TO_SPACE_ND=BatchToSpaceND BROADCAST_TO GATHER_ND MATRIX_DIAG MATRIX_SET_DIAG PAD REVERSE_V2 SLICE
    SPACE_TO_BATCH_ND=SpaceToBatchND TILE TRANSPOSE"""
)
"""These only rearrange their first input."""
REDUCERS = _pairs("MEAN SUM REDUCE_ALL=All REDUCE_ANY=Any REDUCE_MAX=Max REDUCE_MIN=Min REDUCE_PROD=Prod")
