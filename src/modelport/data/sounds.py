"""Turns a sound file into the arrays that a model's input takes: a waveform, or Teachable Machine's spectrogram."""

from __future__ import annotations

import io
import os
from typing import IO, TypeAlias

import numpy as np

from modelport.data.paths import as_path
from modelport.errors import InputError
from modelport.formats.preparation import POSE_FEATURES, SPECTROGRAM, Preparation
from modelport.graph.dtypes import FLOAT32, Array, is_float
from modelport.graph.ir import TensorSpec
from modelport.graph.quantization import QuantParams
from modelport.limits import Limits

SoundSource: TypeAlias = str | os.PathLike[str] | bytes | IO[bytes]

SOUND_SUFFIXES = (".aif", ".aiff", ".flac", ".mp3", ".oga", ".ogg", ".opus", ".wav")
FFT_SIZE, HOP = 2048, 1024
_EPSILON = 1e-7


def load_windows(sound: SoundSource, key: str, spec: TensorSpec, stated: Preparation, limits: Limits) -> list[Array]:
    """Return an array for each window of the sound. An input of free length has one, and takes it whole."""
    shape = spec.shape if spec.shape is not None else (None,)
    long_axes = [axis for axis, size in enumerate(shape) if size not in (None, 1)]
    is_numeric = spec.dtype is None or is_float(spec.dtype) or spec.scale
    is_waveform = is_numeric and 0 < len(shape) < 4 and len(long_axes) < 2 and set(shape) != {1}
    if stated.takes == POSE_FEATURES or not (stated.takes == SPECTROGRAM or is_waveform):
        raise InputError(f"input {key!r} is {spec}, which does not take a sound's samples")
    if stated.sample_rate is None:
        raise InputError(
            f"nothing in the model shows at which sample rate input {key!r} takes a sound",
            remedy="Give it with --sample-rate, or sample_rate= in Python. 16000 is the usual one for speech.",
        )
    samples = _read(sound, stated.sample_rate, limits)
    if stated.takes == SPECTROGRAM:
        if len(shape) != 4 or shape[1] is None or shape[2] is None or not 0 < shape[2] <= HOP:
            raise InputError(f"input {key!r} is {spec}, which is not the shape of a spectrogram")
        return [window.astype(FLOAT32)[None, ..., None] for window in _spectrograms(samples, shape[1], shape[2])]
    axis = long_axes[0] if long_axes else len(shape) - 1 - shape[::-1].index(None)
    length = shape[axis] or len(samples)
    padded = np.pad(samples, (0, max(length - len(samples), 0)))
    sizes = [length if other == axis else 1 for other in range(len(shape))]
    return [_typed(window, spec).reshape(sizes) for window in _windows(padded, length)]


def _read(sound: SoundSource, rate: int, limits: Limits) -> Array:
    """Return the samples in one channel at this rate, from -1 to 1."""
    import soundfile
    import soxr

    name = repr(str(as_path(sound))) if isinstance(sound, str | os.PathLike) else "the sound"
    if isinstance(sound, np.ndarray):
        raise InputError("an array does not say its sample rate", remedy="If it is prepared already, pass it to `run`.")
    try:
        opened = open(sound, "rb") if isinstance(sound, str | os.PathLike) else io.BytesIO(_bytes_of(sound))  # noqa: SIM115
        with opened, soundfile.SoundFile(opened) as file:
            longest = file.frames * max(file.channels, rate / file.samplerate)
            limits.enforce("decoded_bytes", int(longest * FLOAT32.itemsize), f"the samples of {name}")
            samples, own_rate = file.read(dtype="float32", always_2d=True).mean(1), file.samplerate
    except (OSError, soundfile.LibsndfileError) as error:
        reason = getattr(error, "error_string", None) or getattr(error, "strerror", None) or error
        raise InputError(f"{name} cannot be read as a sound, such as WAV, FLAC or MP3: {reason}") from None
    resampled: Array = samples if own_rate == rate else soxr.resample(samples, own_rate, rate)
    if not resampled.size:
        raise InputError(f"{name} holds no samples")
    return resampled


def _bytes_of(sound: bytes | IO[bytes]) -> bytes:
    return sound if isinstance(sound, bytes) else sound.read()


def _windows(items: Array, length: int) -> list[Array]:
    """Cut at least `length` items into windows. A rest of a quarter or more gets one that overlaps the last."""
    starts = list(range(0, len(items) - length + 1, length))
    if len(items) - starts[-1] - length >= length / 4:
        starts.append(len(items) - length)
    return [items[start : start + length] for start in starts]


def _typed(samples: Array, spec: TensorSpec) -> Array:
    dtype = FLOAT32 if spec.dtype is None else spec.dtype
    if spec.scale is None:
        return samples.astype(dtype)
    return QuantParams(np.array(spec.scale, FLOAT32), np.array(spec.zero_point)).quantize(samples, dtype)


def decibels(samples: Array) -> Array:
    """What Web Audio's AnalyserNode gives, without smoothing, after each `HOP` samples that follow silence."""
    padded = np.pad(samples, (FFT_SIZE - HOP, max(HOP - len(samples), 0)))
    frames = np.lib.stride_tricks.sliding_window_view(padded, FFT_SIZE)[::HOP]
    magnitudes = np.abs(np.fft.rfft(frames * np.blackman(FFT_SIZE + 1)[:-1].astype(FLOAT32)))[:, :-1] / FFT_SIZE
    with np.errstate(divide="ignore"):
        return np.asarray(20 * np.log10(magnitudes))


def _spectrograms(samples: Array, count: int, bins: int) -> list[Array]:
    frames = decibels(samples)[:, :bins]
    frames = frames[np.isfinite(frames).all(1)]  # The browser's recogniser passes over digital silence too.
    if not len(frames):
        raise InputError("the sound is digital silence, which has no spectrogram in decibels")
    # A short sound is repeated, since silence cannot fill it up.
    windows = _windows(frames if len(frames) >= count else np.resize(frames, (count, bins)), count)
    return [(window - window.mean()) / (window.std() + _EPSILON) for window in windows]
