"""`modelport view`."""

from __future__ import annotations

import sys
import webbrowser

import click

from modelport.cli.options import Loading, load_model, loading_options
from modelport.cli.terminal import note, say
from modelport.storage.names import without_secrets


@click.command("view")
@click.argument("source", metavar="MODEL")
@click.option("--signature", metavar="NAME", help="The signature to show. [default: serving_default]")
@click.option("--port", metavar="PORT", type=click.IntRange(0, 65535), default=0, help="[default: any free one]")
@click.option("--browser/--no-browser", default=True, help="Open the page. [default: browser]")
@loading_options(without=("threads",))
def command(source: str, signature: str | None, port: int, browser: bool, loading: Loading) -> None:
    """Show a model's inference graph, with its shapes, in Netron.

    The page is served on this machine only, until Ctrl-C. No weights are downloaded.
    """
    from modelport.tasks.view.outline import outline
    from modelport.tasks.view.server import ViewServer, netron_folder

    netron_folder()
    graph = outline(load_model(source, loading, download=False), signature)
    with ViewServer(graph, without_secrets(source) if "://" in source else source, port) as server:
        say(server.url)
        sys.stdout.flush()
        note("Press Ctrl-C to stop.")
        if browser:
            webbrowser.open(server.url)
        server.serve_forever()
