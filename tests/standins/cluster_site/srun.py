"""A stand-in for srun. STANDIN_NODES and STANDIN_TASKS hold each node's and task's own variables.

Tasks are dealt out in blocks, get a copy of standard input with --input=all, and are all awaited.
"""

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from itertools import takewhile

flags = list(takewhile(lambda word: word.startswith("--"), sys.argv[1:]))
options = dict(flag[2:].partition("=")[::2] for flag in flags)
if "overlap" in options and (complaint := os.environ.get("STANDIN_NO_OVERLAP")):
    sys.exit(complaint)
nodes = json.loads(os.environ["STANDIN_NODES"])
own = json.loads(os.environ.get("STANDIN_TASKS", "{}"))
size = int(options.get("ntasks", len(nodes)))
each = size // len(nodes)
tasks = []
for rank in range(size):
    step = {"PROCID": rank, "STEP_ID": os.getpid(), "STEP_NUM_TASKS": size, "NODEID": rank // each}
    step["STEP_TASKS_PER_NODE"] = f"{each}(x{len(nodes)})"
    environ = os.environ | {f"SLURM_{name}": str(value) for name, value in step.items()}
    environ |= nodes[rank // each] | own.get(str(rank), {})
    if "STANDIN_DOWN" not in environ:
        stdin = subprocess.PIPE if options.get("input") == "all" else subprocess.DEVNULL
        command = sys.argv[1 + len(flags) :]
        tasks.append(subprocess.Popen(command, env=environ, stdin=stdin, bufsize=0))
if "overlap" in options and (file := os.environ.get("STANDIN_PIDS")):
    with open(file, "w") as pids:  # noqa: PTH123
        print(*(task.pid for task in tasks), file=pids)


def broadcast():
    while data := os.read(0, 4096):
        for task in tasks:
            with suppress(OSError):
                task.stdin.write(data)
    for task in tasks:
        task.stdin.close()


if options.get("input") == "all":
    threading.Thread(target=broadcast, daemon=True).start()
sys.exit(max(code if code >= 0 else 128 - code for code in [task.wait() for task in tasks]))
