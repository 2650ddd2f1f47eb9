"""Which commit a run is of."""

import os
import subprocess
from pathlib import Path


def commit_and_branch(folder: Path) -> tuple[str, str]:
    """Both are empty outside a repository."""
    try:
        command = ["git", "rev-parse", "HEAD", "--abbrev-ref", "HEAD"]
        done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=5, check=True)
        commit, branch = done.stdout.decode("utf-8", "replace").split()
    except (OSError, subprocess.SubprocessError, ValueError):
        return "", ""
    # CI checks out a commit, and no branch.
    named = (os.environ.get(name) for name in ("GITHUB_HEAD_REF", "GITHUB_REF_NAME", "CI_COMMIT_REF_NAME"))
    return commit, next(filter(None, named), "") if branch == "HEAD" else branch
