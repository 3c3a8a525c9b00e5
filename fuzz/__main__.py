"""Fuzz one parser with atheris: `python -m fuzz TARGET --seconds 600`."""

import argparse
import random
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import atheris

MOST_SECONDS_PER_INPUT = 120
MOST_MEGABYTES = 3000
# Atheris never frees the result of a comparison, and these compare large arrays. They run, but do not guide the search.
UNGUIDED = [f"modelport.langid.{name}" for name in ("characters", "embedding", "murmur", "summing")]


def noting_faults(target, work):
    def attempt(data):
        try:
            target.survive(data)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            last = next(frame for frame in reversed(frames) if {"modelport", "fuzz"} & set(Path(frame.filename).parts))
            path = work / f"fault-{type(error).__name__}-{Path(last.filename).stem}-{last.lineno}"
            if not path.exists():
                path.write_bytes(data)
                print(f"FAULT {path}: {error!r:.200} in {last.name}: {last.line}", file=sys.stderr)

    return attempt


def main():
    warnings.simplefilter("ignore")
    # modelport imports lazily, so the hook stays in place while fuzzing.
    with atheris.instrument_imports(include=["modelport"], exclude=UNGUIDED):
        from fuzz.targets import TARGETS

        parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
        parser.add_argument("target", choices=TARGETS)
        parser.add_argument("--seconds", type=int, default=600, help="of wall time (default: 600)")
        parser.add_argument("--work", type=Path, help="a folder for the growing corpus and for findings")
        parser.add_argument("--replay", type=Path, help="run this one input, such as a finding, and stop")
        parser.add_argument("--keep-going", action="store_true", help="save one input for each fault, and do not stop")
        arguments = parser.parse_args()
        target = TARGETS[arguments.target]
        if arguments.replay:
            return target.parse(arguments.replay.read_bytes())

        work = (arguments.work or Path(tempfile.gettempdir(), "modelport-fuzz")) / arguments.target
        (work / "corpus").mkdir(parents=True, exist_ok=True)
        for index, seed in enumerate(target.seeds()):
            (work / "corpus" / f"seed-{index}").write_bytes(seed)
            # Instrumenting a late import would count as a slow input. One more byte takes the way of `check`.
            target.survive(seed)
            target.survive(seed + b" ")

        def mutate(data, most_bytes, seed):
            return target.mutate(data, random.Random(seed), lambda raw: atheris.Mutate(raw, most_bytes))[:most_bytes]

        flags = {
            "max_total_time": arguments.seconds,
            "timeout": MOST_SECONDS_PER_INPUT,
            "rss_limit_mb": MOST_MEGABYTES,
            "max_len": 2**17,
            "artifact_prefix": f"{work}/",
            "print_final_stats": 1,
        }
        command = [sys.argv[0], *(f"-{name}={value}" for name, value in flags.items()), str(work / "corpus")]
        atheris.Setup(
            command, noting_faults(target, work) if arguments.keep_going else target.survive, custom_mutator=mutate
        )
        atheris.Fuzz()


main()
