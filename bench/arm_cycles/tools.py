"""Runs the programs that the estimate needs: cc, nm, llvm-mc and llvm-mca."""

import shutil
import subprocess
import sys


def output_of(*command, text=None):
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command[0]} failed: {done.stderr[-2000:]}")
    return done.stdout


def llvm(tool):
    found = (shutil.which(f"{tool}-{version}") for version in range(30, 18, -1))
    return next(filter(None, found), None) or sys.exit(f"{tool}-19 or later is needed")
