import json
import queue
import subprocess
from urllib.parse import unquote

import numpy as np
import pytest
import soundfile

import modelport
from modelport.data.sounds import decibels
from support.commands import EXAMPLE, SAMPLE, identity_model, invoke, json_lines
from support.needs import chromium, corpus_case
from support.web import Site

PAGE = """<script type="module">
const samples = new Float32Array(await (await fetch("samples")).arrayBuffer());
const context = new OfflineAudioContext(1, samples.length + 1024, 44100);
const buffer = new AudioBuffer({length: samples.length, sampleRate: 44100});
buffer.copyToChannel(samples, 0);
const source = new AudioBufferSourceNode(context, {buffer});
const analyser = new AnalyserNode(context, {fftSize: 2048, smoothingTimeConstant: 0});
source.connect(analyser).connect(context.destination);
source.start();
const frames = [];
for (let end = 1024; end <= samples.length; end += 1024) {
  context.suspend((end - 1) / 44100).then(() => {
    const frame = new Float32Array(232);
    analyser.getFloatFrequencyData(frame);
    frames.push([...frame]);
    context.resume();
  });
}
await context.startRendering();
for (const frame of frames) await fetch("frame?" + JSON.stringify(frame));
</script>"""


def head(folder, kind):
    """A model that gives its input back, with the metadata of one of Teachable Machine's."""
    identity_model(folder, *((-1, 43, 232, 1) if kind == "audio" else (-1, 14739)))
    metadata = {"wordLabels": ["a"]} if kind == "audio" else {"packageName": "@teachablemachine/pose"}
    (folder / "metadata.json").write_text(json.dumps(metadata))
    return folder


def tone(hertz, rate, seconds=1.0):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(int(rate * seconds)) / rate)


def analyser_frames(samples, profile):
    """What Chromium's AnalyserNode gives after each 1,024 samples."""
    frames = queue.Queue()

    def meddle(request, answer):
        answer.headers["Content-Type"] = "text/html"
        if request.name == "frame":
            frames.put(json.loads(unquote(request.target.partition("?")[2])))

    with (
        Site({"page": PAGE.encode(), "samples": samples.tobytes()}, meddle=meddle) as site,
        subprocess.Popen([*chromium(profile), f"{site.url}/page"], stderr=subprocess.DEVNULL) as browser,
    ):
        try:
            return np.array([frames.get(timeout=120) for _ in range(len(samples) // 1024)])
        finally:
            browser.terminate()


def test_the_spectrogram_is_that_of_web_audio(tmp_path):
    time = np.arange(43 * 1024) / 44100
    noise = np.random.default_rng(0).normal(0, 0.02, len(time))
    samples = (0.4 * np.sin(2 * np.pi * (300 + 1500 * time) * time) + noise).astype("f")
    expected = analyser_frames(samples, tmp_path / "profile")
    np.testing.assert_allclose(decibels(samples)[:, :232], expected, atol=0.02)
    soundfile.write(tmp_path / "chirp.wav", samples, 44100, "FLOAT")
    array = modelport.load_audio(tmp_path / "chirp.wav", modelport.load(head(tmp_path / "model", "audio")))
    np.testing.assert_allclose(array[0, ..., 0], (expected - expected.mean()) / expected.std(), atol=2e-3)


@pytest.mark.parametrize(("name", "rate", "channels"), [("a.wav", 44100, 2), ("a.flac", 8000, 1), ("a.wav", 16000, 1)])
def test_a_waveform_gets_one_channel_and_the_models_rate(tmp_path, name, rate, channels):
    soundfile.write(tmp_path / name, np.tile(tone(440, rate)[:, None], channels), rate)
    model = modelport.load(identity_model(tmp_path / "model", 1, -1))
    for sound in (tmp_path / name, (tmp_path / name).read_bytes()):
        array = modelport.load_audio(sound, model, sample_rate=16000)
        np.testing.assert_allclose(array[0, 200:-200], tone(440, 16000)[200:-200], atol=1e-3)
    with pytest.raises(modelport.InputError, match="--sample-rate"):
        modelport.load_audio(tmp_path / name, model)


@pytest.mark.parametrize(("length", "starts"), [(4, [0]), (17, [0, 8]), (19, [0, 8, 11])])
def test_a_sound_is_cut_into_windows(tmp_path, length, starts):
    samples = np.arange(1, length + 1) / 32
    soundfile.write(tmp_path / "a.wav", samples, 8000)
    outputs = (
        modelport.load(identity_model(tmp_path / "model", 1, 8)).predict(tmp_path / "a.wav", sample_rate=8000).outputs
    )
    np.testing.assert_array_equal(outputs["y"], [np.pad(samples, (0, 8))[start : start + 8] for start in starts])


def test_yamnet_hears_a_tone_at_any_rate(tmp_path):
    (tmp_path / "clips").mkdir()
    soundfile.write(tmp_path / "clips/tone.wav", tone(1000, 48000, 2), 48000)
    soundfile.write(tmp_path / "clips/quiet.flac", np.zeros(9000), 8000)
    model = corpus_case("tflite-int8-yamnet").model
    rows = json_lines(invoke("run", model, tmp_path / "clips").stdout)
    assert rows[0]["label"] == "Silence" and rows[1]["label"] in ("Sine wave", "Beep, bleep")
    assert rows[1]["label"] in invoke("run", model, tmp_path / "clips/tone.wav").stdout.splitlines()[1]


@pytest.mark.parametrize(("name", "message"), [("audio", "takes a spectrogram"), ("pose", "takes PoseNet")])
@pytest.mark.parametrize("copy", [None, "copy.tflite", "copy.pb"])
def test_a_head_never_answers_for_a_picture(tmp_path, name, message, copy):
    source = head(tmp_path / "model", name)
    if copy:
        modelport.load(source).save(source := tmp_path / copy)
    assert message in invoke("run", source, SAMPLE, "--range", "0,1", code=1).stderr


def test_bad_sounds_are_named(tmp_path):
    model = identity_model(tmp_path / "model", 1, -1)
    (tmp_path / "text.wav").write_text("RIFF")
    soundfile.write(tmp_path / "empty.wav", np.zeros(0), 8000)
    for source, name, message in [
        (model, "text.wav", "cannot be read as a sound"),
        (model, "absent.wav", "No such file"),
        (model, "empty.wav", "holds no samples"),
        (EXAMPLE, "empty.wav", "does not take a sound"),
    ]:
        assert message in invoke("run", source, tmp_path / name, "--sample-rate", "8000", code=1).stderr
