"""Names what a photo shows.

python examples/classify.py MODEL.tflite PHOTO LABELS
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import armnn_py as ann


def main(model_path: str, photo_path: str, labels_path: str) -> None:
    model = ann.load(model_path)
    (image,), (output,) = model.inputs, model.outputs
    _, height, width, _ = image.shape
    photo = ImageOps.exif_transpose(Image.open(photo_path)).convert("RGB")
    pixels = np.asarray(photo.resize((width, height), Image.Resampling.BILINEAR), np.float32)
    scaled = {"uint8": pixels, "int8": pixels - 128, "float32": pixels / 127.5 - 1}[image.dtype.name]

    scores = model(scaled[np.newaxis].astype(image.dtype))[0].astype(np.float32)

    if output.quantization:
        scores = (scores - output.quantization.offset) * output.quantization.scale
    labels = Path(labels_path).read_text("utf-8-sig").splitlines()
    for index in np.argsort(-scores)[:3]:
        print(f"{scores[index]:.2f} {labels[index]}")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 4 else sys.exit(__doc__)
