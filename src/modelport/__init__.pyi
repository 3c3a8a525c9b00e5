# The public names. Type checkers read this file, and so does `__init__.py`, to make `__all__`.

from .data.answers.answer import Answer as Answer
from .errors import FetchError as FetchError
from .errors import FormatError as FormatError
from .errors import InputError as InputError
from .errors import LimitError as LimitError
from .errors import ModelportError as ModelportError
from .errors import UnsupportedError as UnsupportedError
from .formats.custom_layers import register_layer as register_layer
from .formats.package import Finding as Finding
from .formats.tensorflow.names import CLASSIFY_INPUTS as CLASSIFY_INPUTS
from .formats.tensorflow.names import CLASSIFY_METHOD_NAME as CLASSIFY_METHOD_NAME
from .formats.tensorflow.names import CLASSIFY_OUTPUT_CLASSES as CLASSIFY_OUTPUT_CLASSES
from .formats.tensorflow.names import CLASSIFY_OUTPUT_SCORES as CLASSIFY_OUTPUT_SCORES
from .formats.tensorflow.names import DEFAULT_SERVING_SIGNATURE_DEF_KEY as DEFAULT_SERVING_SIGNATURE_DEF_KEY
from .formats.tensorflow.names import PREDICT_INPUTS as PREDICT_INPUTS
from .formats.tensorflow.names import PREDICT_METHOD_NAME as PREDICT_METHOD_NAME
from .formats.tensorflow.names import PREDICT_OUTPUTS as PREDICT_OUTPUTS
from .formats.tensorflow.names import REGRESS_INPUTS as REGRESS_INPUTS
from .formats.tensorflow.names import REGRESS_METHOD_NAME as REGRESS_METHOD_NAME
from .formats.tensorflow.names import REGRESS_OUTPUTS as REGRESS_OUTPUTS
from .formats.tensorflow.names import SERVING as SERVING
from .formats.tensorflow.names import TRAINING as TRAINING
from .graph.ir import Signature as Signature
from .graph.ir import TensorSpec as TensorSpec
from .langid.identifier import LanguageIdentifier as LanguageIdentifier
from .limits import Limits as Limits
from .lowering.custom import register_op as register_op
from .model import Model as Model
from .model import load as load
from .model import load_audio as load_audio
from .model import load_image as load_image
from .model import load_weights as load_weights
from .model import save_weights as save_weights
from .tasks.check import Report as Report
from .tasks.check import check as check
from .tasks.diff import DiffReport as DiffReport
from .tasks.diff import diff as diff
from .tasks.savedmodel_builder import SavedModelBuilder as SavedModelBuilder

__version__: str
