"""Everything that test_ray.py needs of Ray, on one local cluster.

It is a process of its own because Ray reads the settings that keep it on loopback when it is first imported.
"""

import json
import re
import sys
from pathlib import Path

from modelport.batch.cluster import LOCAL, connected
from modelport.cli import main

with connected(LOCAL):
    import ray

    try:
        main(sys.argv[2:])
    except SystemExit as ending:
        status = ending.code
    documented = {"__name__": "__main__"}
    exec(re.search(r"```python\n(.*?)```", Path(sys.argv[1]).read_text(), re.DOTALL)[1], documented)
    report = {
        "status": status,
        "addresses": [node["NodeManagerAddress"] for node in ray.nodes()],
        "processes": list(ray._private.worker._global_node.all_processes),
        "labels": [str(row["label"]) for row in documented["rows"]],
    }
    Path("report.json").write_text(json.dumps(report))
