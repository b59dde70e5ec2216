"""Times E2B's SDK beside the command line, and prints the figures as JSON. The argument is the server's pid."""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from e2b import Sandbox

ROUNDS = 20
UPLOAD_MIB = 256
# In seconds. What the last start has left to do, such as a new standby, ends meanwhile.
REST = 2


def by_sdk() -> None:
    sandbox = Sandbox.create()
    sandbox.commands.run("true")
    made.append(sandbox)


def run(*command: str) -> None:
    subprocess.run(["clawk", "run", "--rm", "--", *command], check=True, capture_output=True)


def by_cli() -> None:
    run("true")


def by_cli_in_a_login_shell() -> None:
    """That is how the SDK runs each command."""
    run("/bin/bash", "-l", "-c", "true")


def milliseconds(work: Callable[[], object]) -> float:
    time.sleep(REST)
    start = time.perf_counter()
    work()
    elapsed = time.perf_counter() - start
    while made:
        made.pop().kill()
    return elapsed * 1e3


def starts() -> dict[str, float]:
    samples: dict[Callable[[], None], list[float]] = {by_sdk: [], by_cli: [], by_cli_in_a_login_shell: []}
    order = random.Random(1)
    # The first two rounds make templates and standbys.
    for _ in range(ROUNDS + 2):
        for work in order.sample(list(samples), len(samples)):
            samples[work].append(milliseconds(work))
    sdk, cli, login = (statistics.median(it[2:]) for it in samples.values())
    return {"rounds": ROUNDS, "sdk_ms": sdk, "cli_ms": cli, "ratio": sdk / cli, "cli_login_ms": login}


def peak_mib() -> float:
    lines = Path(f"/proc/{sys.argv[1]}/status").read_text().splitlines()
    return next(int(it.split()[1]) / 1024 for it in lines if it.startswith("VmHWM"))


def upload() -> dict[str, float]:
    with Sandbox.create() as sandbox, tempfile.TemporaryFile() as file:
        file.writelines(os.urandom(1 << 20) for _ in range(UPLOAD_MIB))
        file.seek(0)
        before = peak_mib()
        seconds = milliseconds(lambda: sandbox.files.write("big", file, request_timeout=600)) / 1e3
        if sandbox.files.get_info("big").size != UPLOAD_MIB << 20:
            sys.exit("the upload is not whole")
    return {"mib": UPLOAD_MIB, "seconds": seconds, "peak_mib_before": before, "peak_mib_after": peak_mib()}


made: list[Sandbox] = []
print(json.dumps({"start": starts(), "upload": upload()}))
