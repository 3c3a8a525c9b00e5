import signal
import subprocess
import sys

import numpy as np
import pytest

from modelport.cli import COMMANDS
from modelport.cli.terminal import ProgressBar, byte_size, print_table
from support.commands import COMMAND, EXAMPLE, identity_model, invoke, spawn


def test_help_and_usage_errors_import_nothing_heavy():
    script = f"""
import sys
from modelport.cli import main
for arguments in [["--help"], *([name, "--help"] for name in {list(COMMANDS)})]:
    main(arguments, standalone_mode=False)
print(sorted({{"onnx", "onnxruntime", "PIL", "httpx", "ray", "uvicorn"}} & sys.modules.keys()))
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert all(name in output for name in COMMANDS)
    assert output.splitlines()[-1] == "[]"


def test_a_bad_model_exits_1_without_a_traceback(tmp_path):
    result = subprocess.run([*COMMAND, "inspect", tmp_path / "absent"], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("Error: ") and "absent" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ["unheard-of"],
        ["inspect"],
        ["inspect", "model", "--limit", "nodes"],
        ["inspect", "model", "--limit", "nothing=3"],
        ["inspect", "model", "--header", "secret"],
        ["run", "model", "--range", "1"],
        ["run", "model", "--range", "1,1"],
        ["run", "model", "--size", "0x3"],
        ["run", "model", "a.png", "--resume"],
        ["run", "model", "a.png", "-o", "out.txt"],
        ["run", "model", "a.csv", "-o", "out.npz"],
        ["run", "model", "a.csv", "--resume"],
        ["serve", "model", "--name", "a/b"],
    ],
    ids=" ".join,
)
def test_wrong_usage_exits_2(arguments):
    assert "secret" not in invoke(*arguments, code=2).output


def test_a_limit_is_named_as_the_command_takes_it():
    assert "--limit nodes=N" in invoke("inspect", EXAMPLE, "--limit", "nodes=3", code=1).stderr


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(("ending", "code"), [("closed pipe", 141), ("interrupt", 130)])
def test_a_run_that_is_cut_off_ends_quietly(tmp_path, ending, code):
    np.savetxt(tmp_path / "rows.jsonl", np.arange(50_000), "%d")
    model = identity_model(tmp_path / "model", -1)
    with spawn("run", model, tmp_path / "rows.jsonl", stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        if ending == "interrupt":
            process.send_signal(signal.SIGINT)
            process.stdout.read()
        process.stdout.close()
        assert process.stderr.read().strip() == (b"Interrupted." if ending == "interrupt" else b"")
    assert process.returncode == code


def test_tables_align_and_keep_text_inert(capsys):
    print_table([("猫", 1234), ("a\x1b[2Jb", 5)], header=("Name", "Count"), right={1})
    assert capsys.readouterr().out.splitlines() == ["Name       Count", "猫         1,234", "a\\x1b[2Jb      5"]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_only_on_a_terminal(capsys, monkeypatch, is_terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    with ProgressBar("Working") as bar:
        bar(0.5)
    shown = capsys.readouterr().err
    assert "50%" in shown and shown.endswith(" \r") if is_terminal else shown == ""


def test_byte_sizes():
    assert [byte_size(n) for n in (0, 999, 1000, 999_999, 2_500_000_000)] == [
        "0 B",
        "999 B",
        "1.0 kB",
        "1.0 MB",
        "2.5 GB",
    ]
