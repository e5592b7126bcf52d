"""Starting the processes that compile."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path


def started(*arguments: str, **environment: str) -> subprocess.Popen[bytes]:
    """Starts a Python that talks through pipes, and that the terminal's Ctrl-C does not reach."""
    if not Path(sys.executable or "").name.lower().startswith("python") or hasattr(sys, "frozen"):
        raise OSError("Python is frozen or embedded, and `sys.executable` is some other program")
    return subprocess.Popen(
        [sys.executable, "-P", *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | environment,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
