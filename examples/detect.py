"""Draws the boxes that a uint8 SSD detector finds on a photo.

python examples/detect.py MODEL.tflite PHOTO LABELS RESULT.png
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

import armnn_py as ann

LEAST_SCORE = 0.5


def main(model_path: str, photo_path: str, labels_path: str, result_path: str) -> None:
    model = ann.load(model_path)
    _, height, width, _ = model.inputs[0].shape
    photo = ImageOps.exif_transpose(Image.open(photo_path)).convert("RGB")
    pixels = np.asarray(photo.resize((width, height), Image.Resampling.BILINEAR))

    boxes, classes, scores, count = (output[0] for output in model(pixels[np.newaxis]))

    labels, canvas = Path(labels_path).read_text("utf-8-sig").splitlines(), ImageDraw.Draw(photo)
    for index in np.flatnonzero(scores[: int(count)] >= LEAST_SCORE):
        top, left, bottom, right = boxes[index].clip(0, 1) * np.tile([photo.height, photo.width], 2)
        caption = f"{labels[int(classes[index])]} {scores[index]:.2f}"
        canvas.rectangle((left, top, right, bottom), outline="red", width=3)
        canvas.text((left + 6, top + 4), caption, "white", font_size=18, stroke_width=2, stroke_fill="black")
        print(caption)
    photo.save(result_path)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 5 else sys.exit(__doc__)
