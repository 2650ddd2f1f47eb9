"""Servers, projects and a stopwatch for whole processes. POSIX only."""

import contextlib
import http.client
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import yaml

HERE = Path(__file__).parent
# `make bench` names an environment that has only our own install. The one that runs this has the other tools, and with
# those libraries present, httpx and pytest both take longer to start.
PYTEST = [os.environ.get("BENCH_PYTHON", sys.executable), "-m", "pytest", "-q"]
OURS, WITHOUT_US = PYTEST, [*PYTEST, "-p", "no:agenteval"]


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.megabytes:.0f} MB"


class Server(NamedTuple):
    port: int

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/v1"

    def counts(self):
        """Since they were last read."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("GET", "/")
            return json.load(connection.getresponse())


@contextlib.contextmanager
def server(**options):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    with subprocess.Popen([sys.executable, HERE / "server.py", *flags], stdout=subprocess.PIPE) as process:
        try:
            yield Server(int(process.stdout.readline()))
        finally:
            process.kill()


def sums(count):
    return (
        f"- id: sum-{n}\n  input:\n    prompt: What is {n} + 7?\n  expected:\n    text: '{n + 7}'\n"
        for n in range(count)
    )


@contextlib.contextmanager
def project(url, tasks, concurrency=1, execution=(), **sections):
    suite = {
        "name": "sums",
        "agent": {"type": "openai", "config": {"model": "m", "base_url": url}},
        "defaults": {"graders": [{"type": "exact_match"}]},
        "execution": {"concurrency": concurrency, **dict(execution)},
        "task_files": ["tasks.yaml"],
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "pytest.ini").write_text("[pytest]\n")
        (folder / "eval.yaml").write_text(yaml.safe_dump(suite | sections))
        (folder / "tasks.yaml").write_text("".join(sums(tasks)))
        yield folder


def summary(folder):
    return json.loads((folder / "results/summary.json").read_bytes())


def timed(command, folder):
    with tempfile.TemporaryFile() as output:
        began = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            raise SystemExit(f"{command} failed:\n{output.read()[-3000:].decode(errors='replace')}")
    return Cost(seconds, usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10))


def in_turns(runs, rounds):
    """The median of each, taken in turns so that a machine whose speed drifts treats all alike."""
    results = [[run() for run in runs] for _ in range(rounds)]
    return [Cost(*map(statistics.median, zip(*each, strict=True))) for each in zip(*results, strict=True)]
