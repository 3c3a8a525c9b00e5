"""Times modelport and its peers in one run. From the `benchmarks` folder: `python -m peers [--write] [PATTERN...]`.

It needs the corpus, Node, and the packages that docs/performance.md lists. `--write` puts the means into that page,
and the tables into results.md.
"""

from __future__ import annotations

import argparse
import os
import re
import sys
from fnmatch import fnmatch
from pathlib import Path

from peers import ROOT

# isort: split
from cases import all_cases

from peers import cold_start, report, timing, zoo
from peers.jobs import Job
from peers.runners import OWN_OP, TFJS

OTHER_KINDS = {
    "human-handtrack": "detector",
    "sm-lstm-forecast": "recurrent",
    "sm-gru-forecast": "recurrent",
    "keras2-embedding-bilstm": "recurrent",
    "sm-keras3-transformer": "transformer",
    "sm-source-language-estimator": "text",
}
BATCHED = ("sm-teachable-machine", "tfjs-saved-cnn-batchnorm", "keras2-embedding-bilstm", "sm-keras3-transformer")
BROWSER_FAVOURITES = [
    f"human-{name}" for name in ("blazeface", "facemesh", "faceres", "selfie", "posenet", "handlandmark-lite")
]
COLD_START = "sm-teachable-machine"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="corpus cases, and models of zoo.py")
    parser.add_argument("--work", type=Path, default=ROOT / "build/peers", help="where converted models are kept")
    parser.add_argument("--write", action="store_true", help="update the manual and results.md")
    arguments = parser.parse_args()
    cases = {case.name: case for case in all_cases() if any(fnmatch(case.name, p) for p in arguments.patterns)}

    cnns, kinds, rest, batches = {}, {}, {}, {}
    for name, case in cases.items():
        job = Job.of(case, arguments.work)
        group = kinds if name in OTHER_KINDS else cnns if job.is_cnn else rest
        label = f"{name} ({OTHER_KINDS[name]})" if group is kinds else name
        group[label] = times = timing.measure(job, ["TensorFlow"] if group is rest else report.PEERS, threads=1)
        print(name, {runtime: round(seconds * 1000, 3) for runtime, seconds in times.items()}, file=sys.stderr)
    for name in (name for name in zoo.MODELS if any(fnmatch(name, p) for p in arguments.patterns)):
        own = [OWN_OP] if name in zoo.RECURRENT else []
        kinds[name] = timing.measure(Job.from_zoo(name, arguments.work), [*report.PEERS[:-1], *own], threads=1)
        print(name, {runtime: round(seconds * 1000, 3) for runtime, seconds in kinds[name].items()}, file=sys.stderr)
    for name in (name for name in BATCHED if name in cases):
        job = Job.of(cases[name], arguments.work, batch=32)
        batches[name] = timing.measure(job, report.PEERS[:-1], threads=os.cpu_count() or 1)

    ratio, count = report.mean_ratio({name: cnns[name] for name in BROWSER_FAVOURITES if name in cnns}, TFJS)
    sections = {
        "means": report.means(cnns),
        "lead": report.lead(cnns),
        "browser": f"On {count} face, hand and body models ({', '.join(BROWSER_FAVOURITES)}), {TFJS} takes "
        f"{ratio:.1f} times as long as modelport.",
        "cnns": report.per_model(cnns),
        "kinds": report.per_model(kinds, [*report.PEERS, OWN_OP]),
        "rest": report.per_model(rest, ["TensorFlow"]),
        "batches": report.per_model(batches, report.PEERS[:-1]),
    }
    if COLD_START in cases:
        sections["cold"] = report.cold_starts(cold_start.measure(Job.of(cases[COLD_START], arguments.work)))
    print(*sections.values(), sep="\n\n")
    if arguments.write:
        for page in (ROOT / "docs/performance.md", Path(__file__).with_name("results.md")):
            text = page.read_text()
            for name, section in sections.items():
                text = re.sub(rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", rf"\g<1>{section}\n\g<2>", text, count=1)
            page.write_text(text)
        (ROOT / "docs/performance.svg").write_text(report.chart(cnns))


if __name__ == "__main__":
    main()
