"""Puts the layers that make a model's input out of a camera's frame in front of it."""

from __future__ import annotations

import numpy as np

from ..core.description import Description, Normalization
from ..core.errors import InvalidArgumentError, require
from ..core.picture import LUMA, TABLES, WEIGHT_BITS, Picture, Storage, picture_layout
from ..core.sizes.dims import ANY_SIZE
from ..core.tensor_info import DataType, TensorInfo
from ..graph import Graph
from ..graph.copying import Copier, with_input_shapes
from ..layers import BinaryOperation, LayerType, PixelFormat, ResampleDescriptor
from ..network import network_of
from ..parsers.builder import CurrentNode, GraphBuilder
from ..parsers.values import F32, Value

_FORMATS = {"NV12": PixelFormat.NV12, "YUYV": PixelFormat.YUYV}
_KEPT_BITS = 7
_REMEDY = "give the Picture a mean and std, such as 0 and 255 for values from 0 to 1"


def with_picture(graph: Graph, picture: Picture) -> Graph:
    """A copy. Its input holds the frame's memory, three tables follow the others, and it has the picture."""
    name = _input_name(graph, picture)
    layout = str(picture_layout(graph.inputs[name].shape))
    graph = with_input_shapes(graph, {name: _fixed_shape(graph.inputs[name].info, layout, picture)})
    tensor = graph.inputs[name]
    sizes = {"C": 1} | dict(zip(layout, map(int, tensor.shape), strict=True))
    mean, std = _normalization(picture, graph.description, name, tensor.info, sizes["C"])
    picture = picture._replace(input=name, size=(sizes["H"], sizes["W"]), mean=mean, std=std)

    copier = Copier()
    g = GraphBuilder(network_of(copier.graph))
    g.node = CurrentNode("picture")
    real = _normalized(_pixels(g, picture, sizes["C"]), picture, sizes["C"])
    real = real.reshape((1, sizes["H"], sizes["W"], sizes["C"]))
    real = real.transpose((0, 3, 1, 2)) if "CH" in layout else real
    copier.copies[tensor] = _stored(real.reshape(tensor.shape), tensor.info).tensor
    for layer in graph.layers:
        if layer is not tensor.producer:
            copier.copy(layer)
    tables = {table: copier.graph.inputs[table] for table in TABLES}
    result = copier.finish_like(graph)
    result.inputs |= tables
    axis_names = {key: axes for key, axes in graph.description.axis_names.items() if key != name}
    result.description = graph.description._replace(picture=picture, axis_names=axis_names)
    return result


def _input_name(graph: Graph, picture: Picture) -> str:
    shapes = {name: x.shape for name, x in graph.given.items()}
    if picture.input is not None:
        require(
            picture.input in shapes, f"the picture's input is {picture.input!r}, not one of {list(shapes)}"
        )
        shapes = {picture.input: shapes[picture.input]}
    names = [name for name, shape in shapes.items() if picture_layout(shape)]
    names = [name for name in names if len(shapes[name]) == 4] or names
    require(names, f"no input has the shape of a picture with 1 or 3 channels: {shapes}")
    require(len(names) == 1, f"the inputs {names} could each take the picture: name one with Picture(input=)")
    return names[0]


def _fixed_shape(info: TensorInfo, layout: str, picture: Picture) -> list[int]:
    own = {axis: size for axis, size in zip(layout, info.shape, strict=True) if isinstance(size, int)}
    asked = dict(zip("HW", picture.size or (), strict=False))
    sizes = {"N": 1, "C": 1 if picture.colors == "grey" else 3, **asked, **own}
    require(sizes["N"] == 1, f"the model takes {sizes['N']} pictures at once, and a frame is one")
    require(
        {"H", "W"} <= sizes.keys(),
        "the model leaves its picture's size free: choose one with Picture(size=(height, width))",
    )
    size = sizes["H"], sizes["W"]
    require(asked.items() <= sizes.items(), f"the model takes pictures of {size}, not of {picture.size}")
    require(min(size) > 0, f"the model's picture of {size} is empty")
    return [sizes[axis] for axis in layout]


def _normalization(
    picture: Picture, description: Description, name: str, info: TensorInfo, channels: int
) -> Normalization:
    """The caller's; or else the model's; or else, for 8 bits, the one that makes pixels the stored values."""
    stated = description.normalizations.get(name)
    if picture.mean is not None or picture.std is not None:
        mean, std = (np.ravel(x).tolist() for x in (picture.mean or 0.0, picture.std or 1.0))
        found, whose = Normalization(tuple(mean), tuple(std)), "the picture's"
    elif stated and stated.changes_pixels(info.dtype, info.quantization):
        found, whose = stated, "the model's own"
    elif info.dtype.kind in "iu" and info.dtype != np.int16:
        scale, offset = (float(info.scale), float(info.offset)) if info.quantization else (1.0, 0.0)
        return Normalization((offset + 128 * (info.dtype == np.int8),), (1 / scale,))
    elif description.damage:
        raise description.damage_error("mean and deviation", _REMEDY)
    else:
        raise InvalidArgumentError(f"the model does not state how to scale pixels for {name!r}: {_REMEDY}")
    require(
        {len(found.mean), len(found.std)} <= {1, channels} and all(found.std),
        f"{whose} mean {found.mean} and std {found.std} do not fit an input of {channels} channel(s)",
    )
    return found


def _pixels(g: GraphBuilder, picture: Picture, channels: int) -> Value:
    """[1, height, width * channels], as whole floats."""
    assert picture.size and picture.input is not None
    (height, width), in_frame = picture.size, 1 if picture.colors == "grey" else 3
    infos = [
        TensorInfo((1, f"{ANY_SIZE}bytes"), DataType.QAsymmU8),
        TensorInfo((len(Storage._fields),), DataType.Signed32),
        TensorInfo((height, f"{ANY_SIZE}row taps", 2), DataType.Signed32),
        TensorInfo((width, f"{ANY_SIZE}column taps", 2), DataType.Signed32),
    ]
    names = picture.input, *TABLES
    memory, *tables = (Value(g, g.network.add_input(*pair)) for pair in zip(names, infos, strict=True))
    descriptor = ResampleDescriptor(
        channels=in_frame,
        pixel_format=_FORMATS.get(picture.colors, PixelFormat.Interleaved),
        weight_bits=WEIGHT_BITS,
        kept_bits=_KEPT_BITS,
        fill=picture.padding,
    )
    sums, bits = memory.then(LayerType.Resample, descriptor, *tables), WEIGHT_BITS + _KEPT_BITS
    if in_frame > channels:  # in integers, whose sum has no order
        colors = sums.binary(BinaryOperation.ShiftRight, WEIGHT_BITS).reshape((1, height, width, 3))
        luma = LUMA[:: -1 if picture.model_colors == "BGR" else 1]
        red, green, blue = (
            colors.at(k, 3) * round(share * (1 << WEIGHT_BITS)) for k, share in enumerate(luma)
        )
        sums = red + green + blue
    pixels = (sums + (1 << bits - 1)).binary(BinaryOperation.ShiftRight, bits).cast(F32)
    if in_frame < channels:
        pixels = pixels.unsqueeze(3).broadcast((1, height, width, channels))
    return pixels.reshape((1, height, width * channels))


def _normalized(pixels: Value, picture: Picture, channels: int) -> Value:
    """A number for each channel is repeated along a whole row, whose pixels then share vectors."""
    mean, std = (
        np.tile(x, int(pixels.shape[2]) // channels) if np.size(x) > 1 else np.squeeze(x)
        for x in map(np.asarray, (picture.mean, picture.std))
    )
    return (pixels - mean) * (1 / std)


def _stored(real: Value, info: TensorInfo) -> Value:
    if info.data_type.is_quantized:
        require(
            info.quantization is None or info.quantization.axis is None, "a picture's input has one scale"
        )
        return real.then(LayerType.Quantize, output=info.element)
    return (real if info.data_type.is_float else real.round()).then(LayerType.Cast, output=info.element)
