"""What a `kill -9` costs."""

import os
import random
import signal
import subprocess
import time

from benchmarks.tools import OURS, project, server, summary, timed

TASKS, TRIALS, CONCURRENCY, KILLS = 100, 2, 8, 25
TOTALS = ("status", "total_trials", "passed_trials", "usage", "spent")


def kills():
    """Each run is killed at a random moment and resumed. It should repeat at most 8 calls, the concurrency."""
    generator = random.Random(1)
    defaults = {"trials_per_task": TRIALS, "graders": [{"type": "exact_match"}]}
    for workers in ("0", "2"):
        command, repeats, equal, midway = [*OURS, "-n", workers], [], 0, 0
        with server(latency=0.05) as api:
            with project(api.url, TASKS, CONCURRENCY, defaults=defaults) as folder:
                whole = timed(command, folder).seconds
                unbroken = [summary(folder)[key] for key in TOTALS]
            for _ in range(KILLS):
                with project(api.url, TASKS, CONCURRENCY, defaults=defaults) as folder:
                    api.counts()
                    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, start_new_session=True)
                    time.sleep(generator.uniform(0.2, 1) * whole)
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
                    before = api.counts()["requests"]
                    resumed = subprocess.run([*command, "--agenteval-resume=last"], cwd=folder, capture_output=True)
                    if resumed.returncode and not before:  # killed before the run had begun
                        timed(command, folder)
                    repeats.append(before + api.counts()["requests"] - TASKS * TRIALS)
                    equal += [summary(folder)[key] for key in TOTALS] == unbroken
                    midway += 0 < before < TASKS * TRIALS
        outcome = f"at most {max(repeats)} calls repeated, totals equal in {equal}"
        yield f"-n {workers}: {KILLS} kills ({midway} among the calls), {outcome}"
