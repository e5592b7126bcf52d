"""`version1.tuning` is what the first release wrote for this model, on PoCL with the traits of `pretend`."""

import json
from pathlib import Path

import numpy as np
from onnx_files import floats, model_of, node, peer

import armnn_py as ann

WEIGHTS = {"w": floats(16, 8, 3, 3), "d": floats(16, 1, 3, 3), "b": floats(16), "m": floats(16 * 6 * 6, 24)}
NODES = [
    node("Conv", "x w b", "c", pads=[1] * 4),
    node("Relu", "c", "r"),
    node("Conv", "r d", "e", group=16, pads=[1] * 4, strides=[2, 2]),
    node("Flatten", "e", "f"),
    node("MatMul", "f m"),
]
FEEDS = {"x": floats(2, 8, 12, 12)}


def test_a_tuning_file_of_the_first_release_is_used(device, pretend, monkeypatch, tmp_path):
    from armnn_backends.cl.tuner import Tuner

    content = json.loads((Path(__file__).parents[1] / "data" / "version1.tuning").read_bytes())
    (winners,), handle = content["devices"].values(), device.queue.device
    content["devices"] = {f"{handle.name}; {handle.platform.version}; {handle.driver_version}": winners}
    (file := tmp_path / "tuning.json").write_text(json.dumps(content))
    taken, defaults, choose = [], [], Tuner.choose

    def recording(tuner, primitive, choices, seconds):
        defaults.append(list(choices.options[0]))
        noted = choices._replace(call=lambda option: taken.append(list(option)) or choices.call(option))
        return choose(tuner, primitive, noted, seconds)

    monkeypatch.setattr(Tuner, "choose", recording)
    model = model_of(NODES, FEEDS, WEIGHTS)
    actual = ann.load(model.SerializeToString(), ["GpuAcc"], tuning_file=file)(FEEDS["x"])
    np.testing.assert_allclose(actual, peer(model)(FEEDS)[0], rtol=1e-4, atol=1e-3)
    assert taken == list(winners.values())
    assert all(winner != default for winner, default in zip(taken, defaults, strict=True))
