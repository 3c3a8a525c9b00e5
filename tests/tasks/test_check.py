import json

import numpy as np
import pytest
from click.testing import CliRunner

import modelport
from modelport.cli import main
from support import needs
from support.shipped import LFS_POINTER, PAGE, SHARDS, WEIGHTS, model_files, write_files
from support.tfjs_files import INT32, node, placeholder
from support.web import Answer, Site, files_of

FILES = model_files()
X = placeholder("x", -1, 1536)


@pytest.fixture
def check(tmp_path):
    def checked(files, **keywords):
        report = modelport.check(write_files(tmp_path, files), **keywords)
        assert all(finding.place and finding.message and finding.remedy for finding in report.findings)
        return report

    return checked


def texts(findings):
    return [f"{finding.place}: {finding.message}. {finding.remedy}" for finding in findings]


def assert_one_each(findings, *expected):
    """`expected` has, for each finding, the words that it must hold."""
    found = texts(findings)
    assert len(found) == len(expected), found
    for words in expected:
        assert sum(all(word in text for word in words) for text in found) == 1, (words, found)


def test_a_sound_model(check):
    report = check(FILES)
    assert (report.ok, report.findings, report.format, report.tried) == (True, (), "tfjs-graph", ("serving_default",))
    assert check(FILES, run=False).tried == ()


@pytest.mark.parametrize("remote", [False, True])
def test_every_damaged_file_is_found_at_once(tmp_path, remote):
    files = FILES | {SHARDS[0]: LFS_POINTER, SHARDS[2]: PAGE, SHARDS[3]: bytes(100)}
    del files[SHARDS[4]]
    with Site(files) as site:
        report = modelport.check(site.url if remote else write_files(tmp_path, files))
    assert not report and not report.tried
    expected = [(SHARDS[0], "git lfs pull"), (SHARDS[2], "HTML"), (SHARDS[3], "100", "4,096"), (SHARDS[4],)]
    assert_one_each(report.errors, *expected)
    assert {finding.place.rpartition("/")[2] for finding in report.errors} == {words[0] for words in expected}


def test_a_page_of_the_right_size(check):
    assert_one_each(check(FILES | {SHARDS[1]: PAGE.ljust(4096)}).errors, (SHARDS[1], "HTML"))


def test_an_overlong_file(check):
    report = check(FILES | {SHARDS[-1]: FILES[SHARDS[-1]] + b"more"})
    assert_one_each(report.errors, (SHARDS[-1], "4,100", "4,096"))


def test_a_failing_server_is_one_finding():
    with Site(FILES, meddle=lambda request, _: Answer(500) if request.name in SHARDS else None) as site:
        report = modelport.check(f"{site.url}/model.json?token=SECRET")
    assert_one_each(report.errors, ("500",))
    assert "SECRET" not in str(report.to_dict())


def test_numbers_that_are_not_finite(check):
    weights = WEIGHTS | {
        "w1": np.float32([1, np.nan, np.nan, np.inf]),
        "w2": np.float32([1, -np.inf]),
        "mask": np.float32([0, -np.inf]),
        "bound": np.float32(np.inf),
    }
    report = check(model_files(["group1-shard1of1.bin"], weights, 2**20))
    assert_one_each(report.errors, ("'w1'", "2 NaN and 1 infinite"), ("'w2'", "1 infinite"))
    assert_one_each(report.warnings, ("'mask'",), ("'bound'",))


def test_faults_of_files_weights_and_graph_together(check):
    nodes = [
        X,
        node("a", "AddV2", "x", "gone"),
        node("b", "Relu", "lost"),
        node("c", "Relu", "d"),
        node("d", "Relu", "c"),
    ]
    weights = WEIGHTS | {"w0": np.full(1536, np.nan, np.float32)}
    report = check(model_files(weights=weights, nodes=[*nodes, node("e", "Mystery", "x")]) | {SHARDS[5]: b""})
    assert_one_each(
        report.findings, ("'gone'",), ("'lost'",), ("cycle", "'c'", "'d'"), ("NaN",), (SHARDS[5],), ("Mystery",)
    )


def test_ops_are_errors_only_where_an_output_needs_them(check):
    nodes = [
        X,
        node("a", "Mystery", "x"),
        node("y", "PyFunc", "a"),
        node("b", "Spare", "x"),
        node("c", "ReadFile", "x"),
    ]
    files = model_files(nodes=nodes, signature={"outputs": {"y": {"name": "y:0"}}})
    report = check(files)
    assert_one_each(report.errors, ("Mystery", "register_op"), ("PyFunc", "runs Python code"))
    assert_one_each(report.warnings, ("Spare",), ("ReadFile", "files"))
    assert_one_each(check(files, ops={"Mystery": lambda x: x}).errors, ("PyFunc",))


def test_a_signature_that_names_nothing(check):
    report = check(model_files(signature={"outputs": {"y": {"name": "y:0"}, "z": {"name": "nowhere:0"}}}))
    assert_one_each(report.findings, ("signature", "nowhere"))


def test_outputs_that_an_op_does_not_have(check, tmp_path):
    report = check(model_files(signature={"outputs": {"y": {"name": "y:7"}}}), run=False)
    assert_one_each(report.errors, ("signature", "'y:7'", "AddV2 has 1 output"))
    report = check(model_files(nodes=[X, node("y", "Relu", "x:3")]), run=False)
    assert_one_each(report.errors, ("'x:3'", "Placeholder has 1 output"))
    (tmp_path / "g.pbtxt").write_text(
        'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }\n'
        'node { name: "y" op: "Relu" input: "x:3" }'
    )
    assert_one_each(modelport.check(tmp_path / "g.pbtxt", run=False).errors, ("'x:3'", "Placeholder has 1 output"))


def test_where_a_browser_computes_something_else(check):
    report = check(model_files(nodes=[X, node("y", "FakeQuantWithMinMaxVars", "x", "w0", "w1")]), run=False)
    assert_one_each(report.warnings, ("TF.js", "'y'"))


def test_a_trial_run_that_no_input_could_pass_is_an_error(check):
    report = check(model_files(nodes=[placeholder("x", -1, 7), node("y", "AddV2", "x", "w0")]))
    assert_one_each(report.errors, ("trial run failed", "'y'"))


def test_a_trial_run_that_other_inputs_might_pass_is_a_warning(check):
    report = check(model_files(nodes=[placeholder("x", 2, dtype=INT32), node("y", "Reshape", "w0", "x")]))
    assert report.ok
    assert_one_each(report.warnings, ("trial run failed", "real ones"))


def test_a_trial_run_finds_a_rank_that_the_model_does_not_give(tmp_path):
    builder = modelport.SavedModelBuilder()
    x = builder.placeholder("x")
    y = builder.op("Conv2D", x, np.ones((3, 3, 1, 2), np.float32), strides=[1, 1, 1, 1], padding="SAME")
    builder.add_signature("serving_default", {"x": x}, {"y": y})
    builder.save(tmp_path)
    report = modelport.check(tmp_path, threads=1, providers=["CPUExecutionProvider"])
    assert (report.findings, report.tried) == ((), ("serving_default",))


def test_a_trial_run_that_gives_nan(check):
    report = check(model_files(nodes=[X, node("n", "Neg", "x"), node("y", "Sqrt", "n")]))
    assert_one_each(report.warnings, ("NaN", "'y'"))


def test_a_trial_run_gives_the_features_that_are_parsed():
    report = modelport.check(needs.ROOT / "fuzz" / "seeds" / "examples" / "graph.pb")
    assert (report.findings, report.tried) == ((), ("serving_default",))


def test_every_bad_checksum(tmp_path):
    modelport.save_weights(WEIGHTS, tmp_path, "checkpoint")
    name, data = next((name, bytearray(data)) for name, data in files_of(tmp_path).items() if ".data-" in name)
    for key in ("w1", "w3"):
        data[data.index(WEIGHTS[key].tobytes())] ^= 1
    report = modelport.check(write_files(tmp_path, {name: data}))
    assert_one_each(report.errors, ("'w1'", "checksum"), ("'w3'", "checksum"))


@pytest.mark.parametrize(("source", "word"), [("no/such/model", "does not exist"), (b"\x89HDF\r\n\x1a\n", "HDF5")])
def test_what_is_no_model_is_a_finding_too(source, word):
    report = modelport.check(source)
    assert report.format is None
    assert_one_each(report.errors, (word,))


def test_the_command(tmp_path):
    def run(files, *flags):
        return CliRunner().invoke(main, ["check", str(write_files(tmp_path, files)), *flags])

    assert (result := run(FILES)).exit_code == 0 and result.stdout.startswith("OK (tfjs-graph)")
    doubtful = FILES | {"labels.txt": b"404: Not Found"}
    assert (run(doubtful).exit_code, run(doubtful, "--strict").exit_code) == (0, 1)
    (tmp_path / "labels.txt").unlink()
    result = run(FILES | {SHARDS[0]: LFS_POINTER}, "--json")
    assert result.exit_code == 1
    assert "git lfs pull" in json.loads(result.stdout)["findings"][0]["remedy"]
    result = run(model_files(nodes=[X, node("y", "\x1b[2J", "x")]))
    assert result.exit_code == 1 and "\\x1b[2J" in result.stdout


def test_a_model_with_nothing_to_run_is_not_ok(tmp_path):
    import tensorflow as tf

    module = tf.Module()
    module.weight = tf.Variable(1.0)
    tf.saved_model.save(module, str(tmp_path))
    report = modelport.check(tmp_path)
    assert not report.ok and "nothing was found to run" in str(report)


@pytest.mark.parametrize("kind", ["wav", "jpeg", "png in base64", "image in an example"])
def test_a_trial_run_gives_a_file_to_a_graph_that_decodes_one(tmp_path, kind):
    import tensorflow as tf

    from support.tensorflow_models import save_tf2

    def in_example(x):
        return tf.io.decode_image(tf.io.parse_single_example(x, {"file": tf.io.FixedLenFeature([], tf.string)})["file"])

    decode = {
        "wav": lambda x: tf.audio.decode_wav(x, 1).audio,
        "jpeg": tf.io.decode_jpeg,
        "png in base64": lambda x: tf.io.decode_png(tf.io.decode_base64(x)),
        "image in an example": in_example,
    }[kind]
    report = modelport.check(save_tf2(tmp_path, lambda x: decode(x), tf.TensorSpec([], tf.string, "x")))
    assert (report.errors, report.warnings) == ([], [])


def test_a_trial_run_reports_the_failure_that_got_furthest(tmp_path):
    import tensorflow as tf

    from support.tensorflow_models import save_tf2

    def function(x):
        return tf.gather(tf.reshape(x, [1, 224], name="early") * 2, 300, axis=1, name="late")

    (warning,) = modelport.check(save_tf2(tmp_path, function, tf.TensorSpec([None, None], name="x"))).warnings
    assert "late" in warning.message
