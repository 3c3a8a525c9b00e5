"""`modelport serve`."""

from __future__ import annotations

import logging
import os
import re
from functools import partial
from importlib.util import find_spec
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import click

from modelport.cli.options import SECONDS, Command, Loading, is_given, load_model, loading_options, local_path
from modelport.cli.terminal import note
from modelport.errors import UnsupportedError
from modelport.formats.table import known_names
from modelport.limits import MIB
from modelport.storage.names import ARCHIVE_SUFFIXES, without_secrets

if TYPE_CHECKING:
    from modelport.serving.catalog import Catalog
    from modelport.serving.settings import ServerSettings

_PORT, _COUNT = click.IntRange(0, 65535), click.IntRange(min=1)
_EXTRA = ("grpc", "httptools", "orjson", "prometheus_client", "starlette", "uvicorn")
_SWITCH = {"type": bool, "is_flag": False, "flag_value": True, "default": False}
_THEIR_FLAGS: dict[str, dict[str, Any]] = {
    "model_base_path": {},
    "rest_api_port": {"type": _PORT},
    "rest_api_timeout_in_ms": {"type": _COUNT},
    "rest_api_enable_cors_support": _SWITCH,
    "enable_batching": _SWITCH,
    "batching_parameters_file": {"type": local_path},
    "file_system_poll_wait_seconds": {"type": int},
    "model_config_file_poll_wait_seconds": {"type": click.IntRange(min=0)},
    "saved_model_tags": {},
}
"""TensorFlow Serving's flags that are more than another name for one of ours."""


def _their_flags(command: Command) -> Command:
    for name, settings in _THEIR_FLAGS.items():
        command = click.option(f"--{name}", hidden=True, **settings)(command)
    return command


@click.command("serve", context_settings={"show_default": True})
@click.argument("source", metavar="[MODEL]", required=False)
@click.option("--name", "--model_name", metavar="NAME", help="The model's name. [default: that of its folder or file]")
@click.option(
    "--config", "--model_config_file", metavar="FILE", type=local_path, help="A model config file, in place of MODEL."
)
@click.option("--host", metavar="HOST", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", metavar="PORT", type=_PORT, default=8501, help="For REST. 0 takes any free port.")
@click.option("--grpc-port", metavar="PORT", type=_PORT, help="For gRPC. [default: none]")
@click.option("--workers", metavar="N", type=_COUNT, help="Requests run at once. [default: the cores]")
@click.option("--queue", metavar="N", type=click.IntRange(min=0), default=128, help="Requests that may wait.")
@click.option("--max-body", "body_bytes", metavar="BYTES", type=_COUNT, default=128 * MIB, help="Largest request.")
@click.option("--timeout", metavar="SECONDS", type=SECONDS, default=30, help="Longest run of the model.")
@click.option("--poll", metavar="SECONDS", type=SECONDS, default=1, help="Between looks for versions and edits.")
@click.option("--max-batch", metavar="ROWS", type=_COUNT, help="Run requests together, up to this many rows.")
@click.option("--batch-wait", metavar="SECONDS", type=click.FloatRange(0, 60), default=0.002, help="To fill a batch.")
@click.option("--access-log", type=click.Choice(["text", "json"]), help="Print a line for each request.")
@click.option("--cors", metavar="ORIGIN", multiple=True, help="An origin whose pages may call, or *. Repeatable.")
@_their_flags
@loading_options()
def command(host: str, loading: Loading, **given: Any) -> None:
    """Serve models over TensorFlow Serving's REST and gRPC APIs.

    If MODEL is a folder of numbered versions, the newest is served, and new ones are picked up as they appear.
    A model whose files change is reloaded. TensorFlow Serving's usual flags, such as --model_base_path, work too.
    """
    if not all(map(find_spec, _EXTRA)):
        raise UnsupportedError("the server is an extra", remedy="Install it: pip install 'modelport[serve]'")
    from modelport.serving.server import Server, listen
    from modelport.serving.service import Service
    from modelport.serving.versions import log

    log.handlers = [logging.StreamHandler()]
    log.setLevel(logging.INFO)
    port, grpc_port = given["port"], given["grpc_port"]
    if given["rest_api_port"] is not None:  # TensorFlow Serving's --port is for gRPC.
        port, grpc_port = given["rest_api_port"], port if is_given("port") and grpc_port is None else grpc_port
    settings = _settings(given)
    catalog = _catalog(given, {**loading, "tags": given["saved_model_tags"] or loading["tags"]})
    polls = (given[f"{what}_poll_wait_seconds"] for what in ("file_system", "model_config_file"))
    with listen(host, port) as listener, catalog.watched(*(given["poll"] if s is None else max(s, 0) for s in polls)):
        host = f"[{host}]" if ":" in host else host
        announce = partial(_announce, catalog, host, listener.getsockname()[1])
        Server(Service(catalog, settings), host, grpc_port, announce).run([listener])


def _settings(given: dict[str, Any]) -> ServerSettings:
    from modelport.runtime.cores import usable_cores
    from modelport.serving.config import read_batching
    from modelport.serving.settings import BatchSettings, ServerSettings

    is_batching = given["max_batch"] or given["enable_batching"]
    if not is_batching and (is_given("batch_wait") or given["batching_parameters_file"]):
        raise click.UsageError("batching is off: turn it on with --max-batch or --enable_batching")
    batching = BatchSettings(given["max_batch"] or 32, given["batch_wait"])
    if file := given["batching_parameters_file"]:
        batching = read_batching(file, batching)
    return ServerSettings(
        workers=given["workers"] or usable_cores(),
        queue=given["queue"],
        body_bytes=given["body_bytes"],
        timeout=(given["rest_api_timeout_in_ms"] or 0) / 1000 or given["timeout"],
        batching=batching if is_batching else None,
        origins=("*",) if given["rest_api_enable_cors_support"] else given["cors"],
        access_log=given["access_log"],
    )


def _catalog(given: dict[str, Any], loading: Loading) -> Catalog:
    from modelport.serving.catalog import Catalog
    from modelport.serving.config import ModelConfig, is_name
    from modelport.serving.versions import Versions

    source, base_path, name = given["source"], given["model_base_path"], given["name"]
    config: Path | None = given["config"]
    if name is not None and not is_name(name):
        raise click.BadParameter("it cannot be empty, or hold '/' or ':'", param_hint="--name")
    if bool(source) == bool(base_path or config):
        raise click.UsageError("give either MODEL or --config")
    if config and loading["weights"]:
        raise click.UsageError("--weights-from is for one model, and cannot go with --config")
    load = partial(load_model, loading=loading, download=False)
    catalog = Catalog(partial(Versions, load=load, weights=loading["weights"], headers=loading["headers"]))
    if config:  # As in TensorFlow Serving, whose Docker image always passes a base path too.
        catalog.serve_file(config.absolute())
    else:
        name = name or (default_name(source) if source else "default")
        catalog.serve_one(name, ModelConfig(source or base_path), must_serve=bool(source))
    return catalog


def _announce(catalog: Catalog, host: str, port: int, grpc_port: int | None) -> None:
    if grpc_port is not None:
        note(f"Listening for gRPC at {host}:{grpc_port}")
    for name, numbers in (catalog.available() or {"": []}).items():
        doing = f"Serving version {', '.join(map(str, numbers))}" if numbers else "Waiting for a version"
        note(f"{doing} at http://{host}:{port}/v1/models/{name}")


def default_name(source: str) -> str:
    """The last part of the path that says something: `pets` for `pets/3`, `pets/model.json` and `pets.zip`."""
    parts = PurePath(urlsplit(without_secrets(source)).path if "://" in source else os.path.abspath(source)).parts[1:]
    names = known_names()
    usual = {*names.main_files, *(f"model{suffix}" for suffix in names.file_suffixes)}
    last = next((part for part in reversed(parts) if not (part.isdecimal() or part in usual)), "")
    suffixes = (*names.file_suffixes, *ARCHIVE_SUFFIXES)
    stem = min((last.removesuffix(suffix) for suffix in suffixes), key=len)
    return re.sub(r"[^\w.-]+", "_", stem, flags=re.ASCII) or "default"
