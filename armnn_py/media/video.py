"""Video files, one frame at a time, through PyAV."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..core.errors import InvalidArgumentError, require
from ..core.forking import importing

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer

_SUFFIXES = (
    ".mp4 .m4v .mov .3gp .mkv .webm .avi .mpg .mpeg .ts .mts .wmv .flv .ogv .y4m .h264 .h265 .hevc .mjpeg"
)
# FFmpeg goes by the content, and would follow a playlist to other files and to the network.
_FORMATS = "mov,matroska,avi,mpeg,mpegvideo,mpegts,asf,flv,ogg,yuv4mpegpipe,h264,hevc,mjpeg,jpeg_pipe"
_USUAL_RATE = 25  # frames a second, where a stream does not say
_SLACK = 3  # frames by which a whole file may end before its stated time
_TICKS = 90_000  # a second, in a file that is written


def is_video(path: str) -> bool:
    return Path(path).suffix.lower() in _SUFFIXES.split()


def frames(path: str) -> Iterator[tuple[float, np.ndarray]]:
    """Gives each one's time in seconds, and its upright RGB pixels. Damage raises where it is met."""
    with importing():
        import av

    count, start = 0, None
    with open(path, "rb") as file:
        try:
            with av.open(file, "r", options={"format_whitelist": _FORMATS}) as container:
                for seconds, frame in _decoded(container):
                    start = seconds if start is None else start
                    yield (
                        seconds - start,
                        np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90)),
                    )
                    count += 1
            return
        except (av.FFmpegError, OSError) as error:
            cause = f"it is damaged or no video ({error.strerror})"
        except InvalidArgumentError as error:
            cause = str(error)
    raise InvalidArgumentError(
        f"the video {path} cannot be read{f' after frame {count}' * bool(count)}: {cause}"
    )


def _decoded(container: InputContainer) -> Iterator[tuple[float, VideoFrame]]:
    """FFmpeg hides damage unless it is told not to, and ends a file that is cut short in silence."""
    require(container.streams.video, "it has no pictures")
    stream, reached, count = container.streams.video[0], Fraction(0), 0
    require(stream.codec_context, "there is no decoder for its pictures")
    stream.codec_context.options = {"err_detect": "explode"}
    rate = stream.average_rate or _USUAL_RATE
    for packet in container.demux():
        time = packet.dts if packet.pts is None else packet.pts
        if time is not None and packet.time_base:
            reached = max(reached, (time + (packet.duration or 0)) * packet.time_base)
        for frame in stream.decode(packet) if packet.stream is stream else ():
            require(not frame.is_corrupt, "a frame is damaged")
            yield float(count / rate) if frame.time is None else frame.time, frame
            count += 1
    stated = _stated_seconds(container, stream)
    require(reached + _SLACK / rate >= stated, f"it is cut short, at {float(reached):.2f} of {stated:.2f} s")
    require(count, "it has no frame")


def _stated_seconds(container: InputContainer, stream: VideoStream) -> float:
    """Gives 0 for the formats whose duration FFmpeg only estimates."""
    kind = container.format.name.partition(",")[0]
    if kind == "matroska":
        return (container.duration or 0) / 1e6
    ticks = {"mov": stream.duration, "avi": stream.frames}.get(kind)
    return float((ticks or 0) * (stream.time_base or 0))


@contextlib.contextmanager
def video_writer(path: str) -> Iterator[Callable[[float, np.ndarray], None]]:
    """Gives a function that takes a time and RGB pixels. Frames get the first one's size, made even."""
    with importing():
        import av

    last = -1  # the tick of the latest frame

    def write(seconds: float, pixels: np.ndarray) -> None:
        nonlocal last
        if last < 0:
            stream.height, stream.width = (side + side % 2 for side in pixels.shape[:2])
        frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
        frame.pts = last = max(round(seconds * _TICKS), last + 1)
        frame.time_base = stream.codec_context.time_base
        container.mux(stream.encode(frame))

    suffix = Path(path).suffix.lower()
    require(suffix in (".mp4", ".mov", ".mkv"), f"a video is written as .mp4, .mov or .mkv, not as {path}")
    try:
        with open(path, "wb") as file, av.open(file, "w") as container:
            stream = container.add_stream("h264", _USUAL_RATE)
            stream.pix_fmt, stream.codec_context.time_base = "yuv420p", Fraction(1, _TICKS)
            yield write
            container.mux(stream.encode() if last >= 0 else [])
    except av.FFmpegError as error:
        raise InvalidArgumentError(f"the video {path} cannot be written: {error.strerror}") from None
