"""Debian's Arm NN 20.08, with its serializer and deserializer, through the program in main.cpp."""

import subprocess
from pathlib import Path

import numpy as np
from conftest import missing, require_program


class RealArmnn:
    def __init__(self, folder):
        if not Path("/usr/include/armnnTfLiteParser").exists():
            missing("Arm NN's headers are absent: apt-get install g++ libarmnn-dev libarmnntfliteparser-dev")
        require_program("g++")
        self._folder, self._program = folder, folder / "real_armnn"
        source, libraries = Path(__file__).with_name("main.cpp"), ["-larmnnSerializer", "-larmnnTfLiteParser"]
        subprocess.run(
            ["g++", "-std=c++20", "-w", source, "-o", self._program, "-larmnn", *libraries], check=True
        )

    def serialized(self, path):
        return self.run(path, {}, {})[1]

    def run(self, path, inputs, outputs):
        """Gives the results by name, and the network as Arm NN serializes it. `outputs` has TensorInfos."""
        copy, arguments = self._folder / "copy.armnn", []
        for slot, (name, values) in enumerate(inputs.items()):
            (self._folder / f"x{slot}").write_bytes(values.tobytes())
            arguments += [name, self._folder / f"x{slot}"]
        files = {name: self._folder / f"y{slot}" for slot, name in enumerate(outputs)}
        arguments += ["--", *(word for pair in files.items() for word in pair)]
        done = subprocess.run([self._program, path, copy, *arguments], capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr or f"Arm NN died with status {done.returncode}")
        results = {name: np.fromfile(files[name], y.dtype).reshape(y.shape) for name, y in outputs.items()}
        return results, copy.read_bytes()
