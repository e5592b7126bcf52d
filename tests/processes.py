"""Running a test's code in a process of its own, where it may crash, fork or be interrupted."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

TESTS = Path(__file__).parent


def start(code, **environment):
    """The code can import the tests' modules."""
    env = os.environ | {name: str(value) for name, value in environment.items()}
    return subprocess.Popen(
        [sys.executable, "-u", "-c", textwrap.dedent(code)],
        cwd=TESTS, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
    )  # fmt: skip


def finish(process, timeout=120):
    """Gives what it printed and its errors. One that hangs is killed, and fails the test."""
    try:
        return process.communicate(timeout=timeout)
    finally:
        process.kill()


def printed_by(code, timeout=120, **environment):
    process = start(code, **environment)
    printed, errors = finish(process, timeout)
    assert process.returncode == 0, f"{printed[-300:]}\n{errors}"
    return printed
