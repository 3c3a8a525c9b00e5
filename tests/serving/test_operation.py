"""Version changes, overload and shutdown."""

import shutil
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.commands import invoke, scaling_model
from support.needs import corpus_case
from support.server import gated_model, serving, started, wait_for
from support.tfjs_files import node, placeholder, write_graph

PREDICT = "/v1/models/m:predict"


def settle(versions):
    """A version is loaded when two looks have found it unchanged. Gives what is served then, for an input of 1."""
    versions.refresh()
    versions.refresh()
    return versions.current.number, versions.current.model.run([1])["y"].item()


def test_the_newest_sound_version_is_served(tmp_path):
    scaling_model(tmp_path / "2", 2, -1)
    scaling_model(tmp_path / "10", 10, -1)
    (tmp_path / "11").mkdir()
    (tmp_path / "tmp-12").mkdir()
    versions = started(str(tmp_path))
    assert settle(versions) == (10, 10)

    shard = scaling_model(tmp_path / "13", 13, -1) / "group1-shard1of1.bin"
    weights = shard.read_bytes()
    shard.write_bytes(weights[:2])
    assert settle(versions) == (10, 10)
    assert versions.statuses[13].state == "END" and shard.name in versions.statuses[13].error

    shard.write_bytes(weights)
    versions.refresh()
    assert versions.current.number == 10
    assert settle(versions) == (13, 13)
    assert [status.state for status in versions.statuses.values()] == ["AVAILABLE", "END", "END"]

    write_graph(tmp_path / "14", [placeholder("x", -1), node("y", "Unheard", "x")])
    assert settle(versions) == (13, 13) and "Unheard" in versions.statuses[14].error

    shutil.rmtree(tmp_path / "13")
    assert settle(versions) == (10, 10)
    shutil.rmtree(tmp_path)
    assert settle(versions) == (10, 10)


def test_no_request_is_dropped_or_wrong_across_a_version_change(tmp_path):
    scaling_model(tmp_path / "1", 1, -1)
    deadline = time.monotonic() + 60
    with serving(tmp_path, "--poll", "0.05") as client, ThreadPoolExecutor(8) as pool:

        def ask_until_changed(x):
            answers = []
            while answers[-5:] != [2 * x] * 5 and time.monotonic() < deadline:
                answers += client.post(PREDICT, json={"instances": [x]}).json()["predictions"]
            return answers

        assert client.post(PREDICT, json={"instances": [1]}).json() == {"predictions": [1]}
        clients = {x: pool.submit(ask_until_changed, x) for x in range(1, 9)}
        scaling_model(tmp_path / "2", 2, -1)
        for x, future in clients.items():
            answers = future.result()
            assert answers == [x] * (len(answers) - 5) + [2 * x] * 5
        states = client.get("/v1/models/m").json()["model_version_status"]
        assert [(entry["version"], entry["state"]) for entry in states] == [("2", "AVAILABLE"), ("1", "END")]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGTERM")
def test_a_full_queue_refuses_and_a_shutdown_finishes_what_it_holds(tmp_path):
    with serving(*gated_model(tmp_path), "--workers", "1", "--queue", "1") as client, ThreadPoolExecutor(2) as pool:
        try:
            held = [pool.submit(client.post, PREDICT, json={"instances": [x]}) for x in (1, 2)]
            wait_for(lambda: "modelport_requests_admitted 2.0" in client.get("/metrics").text)
            refused = client.post(PREDICT, json={"instances": [3]})
            assert (refused.status_code, refused.headers["retry-after"]) == (503, "1") and refused.json()["error"]
            assert client.get("/health").status_code == 200
            client.process.terminate()
            wait_for(lambda: not is_listening(client.base_url.port))
        finally:
            (tmp_path / "opened").touch()
        assert [future.result().json() for future in held] == [{"predictions": [1]}, {"predictions": [2]}]
        assert client.process.wait(60) == 0


def test_a_run_past_the_timeout_is_stopped(tmp_path):
    nodes = [placeholder("x", -1), node("a", "Nap", "x"), node("b", "Neg", "a"), node("y", "Nap", "b")]
    model, plugin = write_graph(tmp_path / "model", nodes), tmp_path / "nap.py"
    plugin.write_text(
        "import modelport, time\nmodelport.register_op('Nap')(lambda x: time.sleep(abs(x.item())) or x)\n"
    )
    flags = ["--plugin", plugin, "--timeout", "0.1"]
    assert "time limit" in invoke("run", model, "0.5", *flags, code=1).stderr
    with serving(model, *flags) as client:
        assert client.post(PREDICT, json={"instances": [0.5]}).status_code == 504


def test_a_model_whose_input_size_cannot_be_guessed_is_served():
    versions = started(str(corpus_case("pb-super-resolution").model))
    assert versions.statuses[1].state == "AVAILABLE"


def test_what_stops_the_server_from_starting(tmp_path):
    model = scaling_model(tmp_path / "model", 1, -1)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen" in invoke("serve", model, "--port", taken.getsockname()[1], code=1).stderr
    (tmp_path / "versions" / "1").mkdir(parents=True)
    assert "no version in" in invoke("serve", tmp_path / "versions", "--port", "0", code=1).stderr
