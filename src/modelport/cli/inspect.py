"""`modelport inspect`."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import click

from modelport.cli.options import Loading, json_option, load_model, loading_options
from modelport.cli.terminal import byte_size, print_json, print_table, print_wrapped, say
from modelport.errors import listing

if TYPE_CHECKING:
    from modelport.loaded import LoadedModel

LONGEST_DETAIL = 400
# Every other key of a summary is particular to a format, and is shown as it comes.
_LAID_OUT = frozenset(
    {
        *("format", "origin", "why_not_runnable", "signatures", "labels", "image", "parameters", "weight_count"),
        *("weight_bytes", "quantization", "ops", "unsupported_ops", "layers", "notes", "weights"),
        *("takes", "sample_rate", "decode", "tensors"),
    }
)


@click.command("inspect")
@click.argument("source", metavar="MODEL")
@click.option("--weights", "with_weights", is_flag=True, help="List every weight too.")
@click.option("--tensors", "with_tensors", is_flag=True, help="List the inner tensors, which can be run to and cut at.")
@click.option("--signature", "chosen", metavar="NAME", help="Whose tensors to list. [default: serving_default]")
@json_option
@loading_options(without=("threads",))
def command(
    source: str, with_weights: bool, with_tensors: bool, chosen: str | None, as_json: bool, loading: Loading
) -> None:
    """Show a model's format, inputs, outputs, layers and ops, and how to call it from Python.

    MODEL is a folder, a file, an archive or a URL. No weights are downloaded.
    """
    from modelport.data.summary import describe_tensors, list_weights

    model = load_model(source, loading, download=False)
    summary = model.summary()
    if with_weights:
        summary["weights"] = list_weights(model.package)
    if with_tensors:
        summary["tensors"] = describe_tensors(model.opened().package, model.options, chosen)
    if as_json:
        print_json(summary)
        return
    print_table(_overview(summary))
    for name, signature in summary["signatures"].items():
        _print_signature(name, signature)
    _print_layers(summary.get("layers", ()))
    _print_weights(summary.get("weights", ()))
    if with_tensors:
        say()
        rows = ((each["name"], each["op"], each["dtype"], _shape(each["shape"])) for each in summary["tensors"])
        print_table(rows, header=("Tensor", "Op", "Type", "Shape"))
    _print_ops(summary)
    for sentence in summary.get("notes", ()):
        say()
        print_wrapped(sentence.split())
    _heading("In Python")
    for line in _python_call(source, loading, model):
        say(f"  {line}" if line else "")


def _overview(summary: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
    from modelport.data.summary import overview

    yield "Format", summary["format"]
    yield from ((_title(key), value) for key, value in summary["origin"].items())
    yield "Parameters", summary["parameters"]
    quantized = "".join(f", {count:,} stored as {kind}" for kind, count in summary["quantization"].items())
    yield "Weights", f"{byte_size(summary['weight_bytes'])} in {summary['weight_count']:,} tensors{quantized}"
    yield from overview(summary)
    if summary["why_not_runnable"]:
        yield "Cannot be run", summary["why_not_runnable"]
    for key, value in summary.items():
        if key not in _LAID_OUT and value not in (None, "", [], {}):
            yield _title(key), textwrap.shorten(_inline(value), LONGEST_DETAIL, placeholder=" ... (see --json)")


def _title(key: str) -> str:
    return key.replace("_", " ").capitalize()


def _inline(value: Any, nested: bool = False) -> str:
    if isinstance(value, Mapping):
        text = ", ".join(f"{key}: {_inline(member, True)}" for key, member in value.items())
    elif isinstance(value, list | tuple):
        text = ", ".join(_inline(member, True) for member in value)
    else:
        return str(value)
    return f"({text})" if nested else text


def _heading(text: str) -> None:
    say()
    say(text)


def _shape(shape: list[int | None] | None) -> str:
    from modelport.graph.ir import shape_text

    return shape_text(None if shape is None else tuple(shape))


def _print_signature(name: str, signature: Mapping[str, Any]) -> None:
    method = signature["method"].removeprefix("tensorflow/serving/")
    _heading(f"Signature {name}" + (f" ({method})" if method else ""))
    print_table(
        (
            (role, key, spec["dtype"] or "unknown", _shape(spec["shape"]), _remarks(key, spec))
            for role in ("input", "output")
            for key, spec in signature[f"{role}s"].items()
        ),
        indent=2,
    )
    if signature["randomness"]:
        print_wrapped(f"Warning: {signature['randomness']}".split(), indent="  ")
    if signature["unsupported_ops"]:
        say(f"  Cannot be run without {listing(signature['unsupported_ops'])}.")


def _remarks(key: str, spec: Mapping[str, Any]) -> str:
    remarks = [f"scale {spec['scale']:.9g}, zero point {spec['zero_point']}"] if "scale" in spec else []
    return ", ".join(remarks + ([] if spec["name"] in (key, f"{key}:0") else [f"tensor {spec['name']}"]))


def _print_layers(layers: list[dict[str, Any]]) -> None:
    if layers:
        say()
        rows = (
            (layer["name"], layer["class"], ", ".join(map(_shape, layer["output_shapes"])), layer["parameters"])
            for layer in layers
        )
        print_table(rows, header=("Layer", "Class", "Output shape", "Parameters"), right={3})


def _print_weights(weights: list[dict[str, Any]]) -> None:
    if weights:
        say()
        rows = (
            (
                weight["name"],
                weight["dtype"] + (f" (stored as {weight['quantization']})" if weight["quantization"] else ""),
                _shape(weight["shape"]),
                weight["bytes"],
            )
            for weight in weights
        )
        print_table(rows, header=("Weight", "Type", "Shape", "Bytes"), right={3})


def _print_ops(summary: Mapping[str, Any]) -> None:
    if ops := summary["ops"]:
        _heading(f"Ops ({sum(ops.values()):,} nodes)")
        *others, last = (f"{op} {count:,}" for op, count in ops.items())
        print_wrapped([*(f"{entry}," for entry in others), last], indent="  ")
    if summary["unsupported_ops"]:
        _heading("Unsupported ops")
        print_table(summary["unsupported_ops"].items(), indent=2)


def _literal(text: str) -> str:
    """`text` as Python source that means the same after it has been made safe for a terminal."""
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else repr(text)


def _python_call(source: str, loading: Loading, model: LoadedModel) -> list[str]:
    from modelport.data.samples import example_shape
    from modelport.graph.dtypes import STRING
    from modelport.graph.ir import DEFAULT_SIGNATURE
    from modelport.storage.names import without_secrets

    def shown(place: str) -> str:
        return _literal(without_secrets(place) if "://" in place else place)

    arguments = shown(source)
    arguments += "".join(f", {name}={shown(loading[name])}" for name in ("weights", "tags") if loading[name])
    if model.package.graph is None or not model.signatures:
        return ["import modelport", "", f"weights = modelport.load_weights({arguments})"]
    name = DEFAULT_SIGNATURE if DEFAULT_SIGNATURE in model.signatures else next(iter(model.signatures))
    entries = []
    for key, spec in model.signatures[name].inputs.items():
        shape = example_shape(spec.shape)
        if spec.dtype == STRING:
            value = f'np.full({shape}, b"", object)'
        else:
            value = f'np.zeros({shape}, "{"float32" if spec.dtype is None else spec.dtype.name}")'
        entries.append(f"    {_literal(key)}: {value},")
    chosen = "" if name == DEFAULT_SIGNATURE else f", signature={_literal(name)}"
    return [
        "import modelport",
        "import numpy as np",
        "",
        f"model = modelport.load({arguments})",
        "outputs = model.run({",
        *entries,
        f"}}{chosen})",
    ]
