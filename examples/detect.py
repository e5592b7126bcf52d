"""Draws the boxes that an SSD or a YOLO finds on a photo.

python examples/detect.py MODEL PHOTO LABELS RESULT.png
"""

import sys

import numpy as np
from PIL import Image, ImageDraw, ImageOps

import armnn_py as ann


def main(model_path: str, photo_path: str, labels_path: str, result_path: str) -> None:
    detect = ann.Detector(ann.load(model_path, picture=ann.Picture()), labels_path)
    photo = ImageOps.exif_transpose(Image.open(photo_path)).convert("RGB")
    canvas = ImageDraw.Draw(photo)
    for label, score, (left, top, right, bottom), _ in detect(np.asarray(photo)):
        caption = f"{label} {score:.2f}"
        canvas.rectangle((left, top, right, bottom), outline="red", width=3)
        canvas.text((left + 6, top + 4), caption, "white", font_size=18, stroke_width=2, stroke_fill="black")
        print(caption)
    photo.save(result_path)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 5 else sys.exit(__doc__)
