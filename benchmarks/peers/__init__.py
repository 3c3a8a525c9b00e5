"""modelport beside TensorFlow, tf2onnx with ONNX Runtime, OpenVINO, LiteRT and TF.js. See `__main__.py`."""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("NODE_PATH", str(ROOT / "tests/node/node_modules"))
os.environ["MODELPORT_CACHE"] = "off"
sys.path.append(str(ROOT.parent / "shared/corpus"))
