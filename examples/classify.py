"""Names what a photo shows.

python examples/classify.py MODEL.tflite PHOTO LABELS
"""

import sys

import numpy as np
from PIL import Image, ImageOps

import armnn_py as ann


def main(model_path: str, photo_path: str, labels_path: str) -> None:
    (image,) = ann.parse(model_path).inputs.values()
    is_float = image.info.data_type.is_float
    picture = ann.Picture(mean=127.5, std=127.5) if is_float else ann.Picture()
    classify = ann.Classifier(ann.load(model_path, picture=picture), labels_path, top=3)
    photo = ImageOps.exif_transpose(Image.open(photo_path)).convert("RGB")
    for label, score, _ in classify(np.asarray(photo)):
        print(f"{score:.2f} {label}")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 4 else sys.exit(__doc__)
