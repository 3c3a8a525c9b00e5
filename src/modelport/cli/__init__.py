"""The `modelport` command. Exit 0 is success, 1 a bad model or input, 2 wrong usage."""

from __future__ import annotations

import io
import os
import re
import signal
import sys
import warnings
from importlib import import_module
from typing import Any, NoReturn

import click

from modelport.errors import ModelportError, printable

# The module of the same name holds a click command called `command`, and is imported only when it is used.
COMMANDS = {
    "inspect": "Show a model's format, inputs, outputs, layers and ops.",
    "check": "List everything that is wrong with a model's files, weights and graph.",
    "pull": "Download a model with all its files.",
    "run": "Run a model on one input, or on a folder or table of them.",
    "convert": "Write a model as ONNX, SavedModel, TF.js or weights alone, and verify it.",
    "diff": "Say whether two models are the same, and where they part.",
    "view": "Show a model's graph in Netron.",
    "langid": "Identify the language of texts, with Android's lang_id.model.",
    "serve": "Serve a model over TensorFlow Serving's REST API.",
}

EXIT_INTERRUPTED = 128 + signal.SIGINT
EXIT_CLOSED_PIPE = 128 + 13  # SIGPIPE, which Windows lacks.


class Commands(click.Group):
    """The group of commands. It imports only the one that is used, and turns errors into messages and exit codes."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"{__name__}.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                result = super().invoke(ctx)
            sys.stdout.flush()
            return result
        except ModelportError as error:
            _fail(str(error))
        except click.UsageError as error:
            raise click.UsageError(_without_secrets(error.format_message()), error.ctx) from None
        except BrokenPipeError:
            # Python flushes once more at exit, and would complain of the same pipe.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(EXIT_CLOSED_PIPE)
        except OSError as error:
            _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        except MemoryError:
            _fail("there is not enough memory for this model and input")
        except KeyboardInterrupt:
            click.echo("\nInterrupted.", err=True)
            sys.exit(EXIT_INTERRUPTED)


def _without_secrets(message: str) -> str:
    """A URL given in the wrong place is repeated by whatever refuses it, click included."""
    from modelport.storage.names import without_secrets

    return re.sub(r"""://\S*[^\s'"),.:]""", lambda url: without_secrets(url[0]), message)


def _show_warning(message: Warning | str, *_place: Any, **_more: Any) -> None:
    click.echo(f"Warning: {printable(str(message))}", err=True)


def _fail(message: str) -> NoReturn:
    click.echo("Error: " + "\n".join(map(printable, _without_secrets(message).split("\n"))), err=True)
    sys.exit(1)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="modelport", message="%(package)s %(version)s")
def main() -> None:
    """Open, check, run and convert TF.js, SavedModel, Keras, TFLite, ONNX and SAFT models without TensorFlow."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A label may be in a script that the locale lacks.
