"""What some tests need from outside the checkout. Without it they skip, except in CI, where they fail."""

import os
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CORPUS = ROOT.parent / "shared" / "corpus"
CORPUS_SETS = ("cases", "keras", "tflite")
NODE_MODULES = ROOT / "tests" / "node" / "node_modules"


def need(present, reason):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def node_modules():
    """The folder that holds TF.js. Also sets NODE_PATH, so that `node` finds it."""
    need(shutil.which("node") and NODE_MODULES.is_dir(), "needs Node and `npm install --prefix tests/node`")
    os.environ["NODE_PATH"] = str(NODE_MODULES)
    return NODE_MODULES


def chromium(profile):
    """The command for a headless browser. No name resolves in it, so it reaches nothing but loopback."""
    found = shutil.which("chromium") or shutil.which("chromium-browser")
    need(found, "needs Chromium")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --no-proxy-server"
    command = [found, *flags.split(), "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    return [*command, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.name == "posix" and os.getuid() == 0)]


def corpus():
    """The corpus folder. Afterwards its modules (`cases`, `check`, `record.record`) can be imported."""
    need(CORPUS.is_dir(), "needs the corpus in ../shared")
    if str(CORPUS) not in sys.path:
        sys.path.append(str(CORPUS))
    return CORPUS


def corpus_case(name):
    """The case of this name, in whichever set holds it."""
    folder = next(folder for group in CORPUS_SETS if (folder := corpus() / group / name).is_dir())
    from cases import Case

    case = Case.at(folder)
    need("npm" not in case.spec["source"] or shutil.which("npm"), "needs npm to fetch the model")
    return case
