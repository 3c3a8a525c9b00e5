"""`modelport pull`."""

from __future__ import annotations

from pathlib import Path

import click

from modelport.cli.options import Loading, json_option, loading_options, local_path
from modelport.cli.terminal import ProgressBar, byte_size, print_json, say


@click.command("pull")
@click.argument("url")
@click.argument("folder", type=local_path)
@click.option("--overwrite", is_flag=True, help="Replace the model that is in FOLDER.")
@json_option
@loading_options(without=("weights", "plugins", "threads"))
def command(url: str, folder: Path, overwrite: bool, as_json: bool, loading: Loading) -> None:
    """Download the model at URL, with all its files, to FOLDER.

    FOLDER appears only when the copy is whole. After an interruption, the same command goes on where it stopped.
    """
    from modelport.tasks.pull import pull

    pulled = pull(url, folder, overwrite=overwrite, progress=ProgressBar(), **loading)
    if as_json:
        print_json({"folder": str(folder), "format": pulled.format, "files": pulled.sizes})
    else:
        files = f"{len(pulled.sizes):,} file{'s' * (len(pulled.sizes) != 1)}"
        say(f"Saved the {pulled.format} model to {folder}: {files}, {byte_size(sum(pulled.sizes.values()))}.")
