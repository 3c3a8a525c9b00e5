"""What to serve, as TensorFlow Serving's model config file says it, and that server's batching parameters."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from google.protobuf import text_format

from modelport.errors import InputError, listing, printable
from modelport.serving.messages import Message, new
from modelport.serving.settings import BatchSettings
from modelport.storage.names import is_url, without_tokens


class Policy(NamedTuple):
    """Which versions of a model are served."""

    newest: int | None = 1
    """How many. None for all."""
    numbers: frozenset[int] | None = None
    """The only ones that count."""


@dataclass(frozen=True)
class ModelConfig:
    base_path: str
    policy: Policy = Policy()  # noqa: RUF009 - it cannot change
    labels: Mapping[str, int] = field(default_factory=dict)
    logs_requests: bool = False


def is_name(text: str) -> bool:
    """Whether a model or a label of this name can be reached by URL."""
    return re.fullmatch(r"[^/:]+", text) is not None


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise InputError(f"{str(path)!r} cannot be read: {reason}") from None


def parse_config(text: str, path: Path) -> dict[str, ModelConfig]:
    """An unknown field is an error, since a misspelt policy would serve the wrong version."""
    message = _parsed("ModelServerConfig", text, path, allow_unknown_field=False)
    try:
        if not message.HasField("model_config_list"):
            raise InputError("it has no model_config_list")
        entries = message.model_config_list.config
        if twice := [name for name, count in Counter(entry.name for entry in entries).items() if count > 1]:
            raise InputError(f"it lists the model {listing(twice)} twice")
        return {entry.name: _model(entry, path.parent) for entry in entries}
    except InputError as error:
        raise error.within(repr(str(path))) from None


def _model(entry: Message, folder: Path) -> ModelConfig:
    if wrong := [name for name in (entry.name, *entry.version_labels) if not is_name(name)]:
        raise InputError(f"a name or a label cannot be empty, or hold '/' or ':', but there is {listing(wrong)}")
    if not entry.base_path:
        raise InputError(f"model {entry.name!r} has no base_path")
    stated, policy = entry.model_version_policy, Policy(entry.model_version_policy.latest.num_versions or 1)
    if stated.HasField("all"):
        policy = Policy(None)
    if stated.HasField("specific"):
        policy = Policy(None, frozenset(stated.specific.versions))
        if not policy.numbers:
            raise InputError(f"the policy of model {entry.name!r} names no version")
        if strays := [label for label, number in entry.version_labels.items() if number not in policy.numbers]:
            raise InputError(f"the label {listing(strays)} of model {entry.name!r} is for a version outside its policy")
    base = entry.base_path if is_url(entry.base_path) else str(folder / os.path.expanduser(entry.base_path))
    return ModelConfig(base, policy, dict(entry.version_labels), entry.HasField("logging_config"))


def read_batching(path: Path, defaults: BatchSettings) -> BatchSettings:
    """The other fields tune TensorFlow Serving's own threads and padding."""
    message = _parsed("BatchingParameters", read_text(path), path, allow_unknown_field=True)
    rows = message.max_batch_size.value if message.HasField("max_batch_size") else defaults.rows
    wait = (
        message.batch_timeout_micros.value / 1e6 if message.HasField("batch_timeout_micros") else defaults.wait_seconds
    )
    if rows < 1 or wait < 0:
        raise InputError(f"{str(path)!r}: max_batch_size must be positive, and batch_timeout_micros not negative")
    return BatchSettings(rows, wait)


def _parsed(kind: str, text: str, path: Path, *, allow_unknown_field: bool) -> Message:
    try:
        return text_format.Parse(text, new(kind), allow_unknown_field=allow_unknown_field)
    except (text_format.ParseError, ValueError, RecursionError) as error:
        raise InputError(f"{str(path)!r} is no valid {kind}: {printable(without_tokens(str(error))[:300])}") from None
