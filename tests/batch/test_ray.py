import json
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from support.commands import EXAMPLE, SAMPLE, invoke
from support.needs import ROOT, need
from support.tfjs_files import node, placeholder, write_graph

# Doubles its input, and kills the first worker that meets the value 70.
PLUGIN = """
import os, pathlib, signal
import modelport

@modelport.register_op("Fragile")
def fragile(x):
    victim = pathlib.Path({victim!r})
    if 70 in x and not victim.exists():
        victim.write_text(str(os.getpid()))
        os.kill(os.getpid(), signal.SIGKILL)
    return 2 * x
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_ray_gives_the_same_rows_when_a_worker_is_killed(tmp_path, monkeypatch):
    need(find_spec("ray"), "needs Ray")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RAY_worker_niceness", "0")  # At their usual priority, workers starve beside other tests.
    write_graph(tmp_path / "model", [placeholder("x", -1), node("y", "Fragile", "x")])
    Path("plugin.py").write_text(PLUGIN.format(victim=str(tmp_path / "victim")))
    Path("rows.jsonl").write_text("".join("null\n" if n == 5 else f"{n}\n" for n in range(200)))
    shutil.copytree(EXAMPLE, "examples/shapes")
    Path("photos").mkdir()
    shutil.copy(SAMPLE, "photos")
    job = ["run", "model", "rows.jsonl", "--plugin", "plugin.py", "--batch-size", "4", "-o"]
    script = [sys.executable, Path(__file__).with_name("on_one_cluster.py"), ROOT / "docs" / "batch.md"]
    subprocess.run([*script, *job, "ray.jsonl", "--ray"], check=True, timeout=600)

    assert Path("victim").exists()
    invoke(*job, "threads.jsonl", code=1)
    assert Path("ray.jsonl").read_text() == Path("threads.jsonl").read_text()
    report = json.loads(Path("report.json").read_text())
    assert (report["status"], report["labels"], report["addresses"]) == (1, ["star"], ["127.0.0.1"])
    assert "raylet" in report["processes"] and "dashboard" not in report["processes"]
