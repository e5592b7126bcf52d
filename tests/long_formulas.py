"""ONNX models in which each free size is a formula of the one before."""

from onnx_files import floats, model_of, node

END = 2**63 - 1


def rolls(count):
    """As PyTorch exports `roll`."""
    nodes = []
    for k in range(count):
        nodes += [
            node("Slice", f"x{k} shift end axis", f"tail{k}"),
            node("Slice", f"x{k} zero shift axis", f"head{k}"),
            node("Concat", f"tail{k} head{k}", f"x{k + 1}", axis=2),
        ]
    constants = {"shift": [-3], "end": [END], "zero": [0], "axis": [2]}
    return model_of(nodes, {"x0": floats(1, 4, 9)}, constants, f"x{count}", free=[2])


def wavenet(count):
    """Each layer's skip is cropped to the length of its convolution."""
    nodes = []
    for k in range(count):
        nodes += [
            node("Conv", f"x{k} w", f"c{k}", dilations=[1 + k % 2]),
            node("Shape", f"c{k}", f"length{k}", start=2),
            node("Neg", f"length{k}", f"start{k}"),
            node("Slice", f"x{k} start{k} end axis", f"skip{k}"),
            node("Add", f"c{k} skip{k}", f"x{k + 1}"),
        ]
    constants = {"w": floats(4, 4, 2) / 50, "end": [END], "axis": [2]}
    return model_of(nodes, {"x0": floats(1, 4, 9)}, constants, f"x{count}", free=[2])
