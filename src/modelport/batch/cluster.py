"""A batch job on Ray Data."""

from __future__ import annotations

import logging
import os
import pickle
import sys
from collections.abc import Generator, Iterator
from contextlib import contextmanager, redirect_stdout
from itertools import islice
from typing import Any
from unittest import mock

from modelport.batch.items import Item
from modelport.batch.job import Job, Tally
from modelport.errors import ModelportError, UnsupportedError

LOCAL = "local"
MOST_CHUNKS_PER_BLOCK = 32
BLOCKS_PER_CORE = 8
LOCAL_OBJECT_STORE_BYTES = 256 * 2**20
"""It holds only paths, table rows and result rows, and spills to disk."""
_LOCAL_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name: on any system, Ray then stays on loopback, and does not aim a socket at a public address to
    # learn its own.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


def on_ray(job: Job, chunks: Iterator[list[Item]], count: int, address: str) -> Generator[tuple[bytes, Tally]]:
    """The chunks' results in order. Ray runs a lost worker's chunks again on a new one."""
    # Ray prints some of its news to standard output, which may be carrying the rows.
    with redirect_stdout(sys.stderr), connected(address):
        import pyarrow
        import ray
        import ray.data

        context = ray.data.DataContext.get_current()
        context.execution_options.preserve_order = True
        context.enable_progress_bars = context.print_on_execution_start = False
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        cores = int(ray.cluster_resources().get("CPU", 1))
        per_block = max(1, min(MOST_CHUNKS_PER_BLOCK, count // job.batch_size // (BLOCKS_PER_CORE * cores)))
        # Each block goes to the object store as it is made, so this process never holds all of the inputs.
        blocks: list[Any] = [
            ray.put(pyarrow.table({"chunk": [pickle.dumps(chunk) for chunk in block]}))
            for block in iter(lambda: list(islice(chunks, per_block)), [])
        ]
        stored_job = ray.put(pickle.dumps(job))  # Held here, so that a restarted worker finds it.
        results: Any = ray.data.from_arrow_refs(blocks).map_batches(
            Worker,
            fn_constructor_args=[[stored_job]],
            batch_size=None,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=len(blocks)),
            num_cpus=min(job.threads, cores),
        )
        for table in results.iter_batches(batch_size=None, batch_format="pyarrow"):
            for pickled in table["result"].to_pylist():
                result = pickle.loads(pickled)
                if isinstance(result, ModelportError):
                    raise result
                yield result


class Worker:
    """Lives as long as its Ray actor, so the model is loaded once for each worker."""

    def __init__(self, references: list[Any]) -> None:
        import ray

        self._job: Job = pickle.loads(ray.get(references[0]))

    def __call__(self, table: Any) -> Any:
        import pyarrow

        results = [pickle.dumps(self._run(pickle.loads(chunk))) for chunk in table["chunk"].to_pylist()]
        return pyarrow.table({"result": pyarrow.array(results, pyarrow.large_binary())})

    def _run(self, chunk: list[Item]) -> tuple[bytes, Tally] | ModelportError:
        try:
            return self._job(chunk)
        except ModelportError as error:  # Raised here, it would come back wrapped in a worker's traceback.
            return error


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Join the cluster at `address`, or start one that keeps to this machine. A connection that exists is used."""
    if address == LOCAL:
        os.environ.update(_LOCAL_ENVIRONMENT)  # Ray reads these when it is imported.
    try:
        import ray
        import ray.data
    except ImportError:
        raise UnsupportedError("--ray needs Ray: pip install 'modelport[ray]'") from None
    if ray.is_initialized():
        yield
        return
    quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    try:
        if address == LOCAL:
            # Even with the dashboard and usage reports off, Ray's API server asks cloud metadata services where it
            # is. A batch job needs nothing of that process, and Ray has no option to leave it out.
            with mock.patch("ray._private.node.Node.start_api_server"):
                ray.init(LOCAL, include_dashboard=False, object_store_memory=LOCAL_OBJECT_STORE_BYTES, **quiet)
        else:
            ray.init(address, **quiet)
    except Exception as error:  # Ray raises a bare Exception when it fails to start.
        problem = "did not start" if address == LOCAL else f"cannot be reached at {address!r}"
        raise ModelportError(f"Ray {problem}: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()
