"""Writes the benchmark's vision models of current families, with seeded weights, as ONNX files.

python bench/export_models.py FOLDER [NAME ...]

It needs torch, torchvision, transformers, onnx and onnxruntime, and so is best run in an environment of its
own. FOLDER is `exported` under ARMNN_PY_STREAM_MODELS. A file that is there is left alone.
"""

import itertools
import sys
from functools import partial
from pathlib import Path

import torch
from torch import nn
from torchvision import models


def unit(before, after, size=3, stride=1, activation=nn.SiLU):
    convolution = nn.Conv2d(before, after, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after), activation())


class CrossStage(nn.Module):
    """Half of the channels pass through residual pairs, and every stage of them is kept."""

    def __init__(self, before, after, pairs=1):
        super().__init__()
        half = after // 2
        self.first, self.last = unit(before, after, 1), unit((2 + pairs) * half, after, 1)
        self.pairs = nn.ModuleList(nn.Sequential(unit(half, half), unit(half, half)) for _ in range(pairs))

    def forward(self, x):
        parts = list(self.first(x).chunk(2, 1))
        for pair in self.pairs:
            parts.append(parts[-1] + pair(parts[-1]))
        return self.last(torch.cat(parts, 1))


class Yolo(nn.Module):
    """A detector in the style of the small YOLOs: a backbone, a pyramid up and down, and three heads."""

    def __init__(self):
        super().__init__()
        sizes = zip(itertools.pairwise((16, 32, 64, 128, 256)), (1, 2, 2, 1), strict=True)
        self.stem, self.narrow, self.widen = unit(3, 16, 3, 2), unit(256, 128, 1), unit(512, 256, 1)
        self.stages = nn.ModuleList(
            nn.Sequential(unit(a, b, 3, 2), CrossStage(b, b, n)) for (a, b), n in sizes
        )
        self.up = nn.ModuleList([CrossStage(384, 128), CrossStage(192, 64)])
        self.shrink = nn.ModuleList([unit(64, 64, 3, 2), unit(128, 128, 3, 2)])
        self.down = nn.ModuleList([CrossStage(192, 128), CrossStage(384, 256)])
        self.heads = nn.ModuleList(
            nn.Sequential(unit(n, 80), unit(80, 80), nn.Conv2d(80, 84, 1)) for n in (64, 128, 256)
        )

    def forward(self, x):
        levels = list(itertools.accumulate(self.stages, lambda y, stage: stage(y), initial=self.stem(x)))[2:]
        pooled = [self.narrow(levels[2])]
        for _ in range(3):
            pooled.append(nn.functional.max_pool2d(pooled[-1], 5, 1, 2))
        levels[2] = self.widen(torch.cat(pooled, 1))
        for i, stage in zip((1, 0), self.up, strict=True):
            levels[i] = stage(torch.cat([nn.functional.interpolate(levels[i + 1], None, 2), levels[i]], 1))
        for i, shrink, stage in zip((1, 2), self.shrink, self.down, strict=True):
            levels[i] = stage(torch.cat([shrink(levels[i - 1]), levels[i]], 1))
        found = torch.cat([head(y).flatten(2) for head, y in zip(self.heads, levels, strict=True)], 2)
        return torch.cat([found[:, :4], found[:, 4:].sigmoid()], 1)


class UNet(nn.Module):
    def __init__(self, widths=(16, 32, 64, 128, 256), before=3):
        super().__init__()
        plain, (width, *deeper) = partial(unit, activation=nn.ReLU), widths
        self.enter, self.inner = nn.Sequential(plain(before, width), plain(width, width)), None
        if deeper:
            up = nn.ConvTranspose2d(deeper[0], width, 2, 2)
            self.inner = nn.Sequential(nn.MaxPool2d(2), UNet(deeper, width), up)
            self.leave = nn.Sequential(plain(2 * width, width), plain(width, width))

    def forward(self, x):
        x = self.enter(x)
        return self.leave(torch.cat([x, self.inner(x)], 1)) if self.inner else x


def upscaler():
    layers = nn.Conv2d(3, 64, 5, 1, 2), nn.Tanh(), nn.Conv2d(64, 32, 3, 1, 1), nn.Tanh()
    return nn.Sequential(*layers, nn.Conv2d(32, 27, 3, 1, 1), nn.PixelShuffle(3))


def detr():
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    backbone = ResNetConfig(
        depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], layer_type="basic", out_features=["stage4"]
    )
    config = DetrConfig(
        use_timm_backbone=False, use_pretrained_backbone=False, backbone=None, backbone_config=backbone,
        encoder_layers=3, decoder_layers=3,
    )  # fmt: skip
    return DetrForObjectDetection(config)


def vit(width):
    model = models.VisionTransformer(224, 16, 12, num_heads=width // 64, hidden_dim=width, mlp_dim=4 * width)
    nn.init.normal_(model.heads.head.weight, std=0.05)  # it starts as zeros
    return model


_CLASSIFIERS = (
    "convnext_tiny densenet121 efficientnet_b0 efficientnet_v2_s mnasnet1_0 mobilenet_v3_large "
    "mobilenet_v3_small regnet_y_400mf resnet18 resnet50 resnext50_32x4d shufflenet_v2_x1_0 "
    "squeezenet1_1 swin_t"
)
# Each with the side of its image.
MODELS = {name: (partial(models.get_model, name), 224) for name in _CLASSIFIERS.split()} | {
    "detr": (detr, 384),
    "lraspp": (partial(models.segmentation.lraspp_mobilenet_v3_large, weights_backbone=None), 320),
    "unet": (lambda: nn.Sequential(UNet(), nn.Conv2d(16, 2, 1)), 256),
    "upscaler": (upscaler, 160),
    "vit_b_16": (partial(vit, 768), 224),
    "vit_s_16": (partial(vit, 384), 224),
    "yolo": (Yolo, 416),
}
BERT = "bert_base_quantized"
QUANTIZED = "efficientnet_b0", "resnet18", "resnet50", "squeezenet1_1", "unet", "yolo"


def images(side, count=1):
    return torch.rand(count, 3, side, side) * 2 - 1


def export(name, path):
    torch.manual_seed(0)
    make, side = MODELS[name]
    model = make().eval()
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d) and layer.bias is not None:  # the exporter would merge equal ones
            nn.init.uniform_(layer.bias, -0.1, 0.1)
        if isinstance(layer, nn.BatchNorm2d):  # one batch sets its statistics, so that values stay near 1
            layer.train().momentum = 1
            nn.init.uniform_(layer.weight, 0.3, 0.7)
            nn.init.uniform_(layer.bias, 0, 0.5)
    with torch.no_grad():
        model(images(side, 2))
    torch.onnx.export(model.eval(), (images(side),), path, input_names=["x"], opset_version=17, dynamo=False)


def quantize(name, source, path):
    """As QDQ, with ONNX Runtime's advice for x86: unsigned activations, and signed weights by channel."""
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        def __init__(self):
            self.left = [{"x": images(MODELS[name][1]).numpy()} for _ in range(2)]

        def get_next(self):
            return self.left.pop() if self.left else None

    torch.manual_seed(0)
    quantization.quantize_static(
        source, path, Samples(), per_channel=True, activation_type=quantization.QuantType.QUInt8
    )


class Encoder(nn.Module):
    """The exporter passes its arguments by position, which transformers 5 does not take."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, mask):
        return self.model(input_ids=ids, attention_mask=mask).last_hidden_state


def quantized_bert(path):
    """BERT-base on 128 tokens, with activations that are quantized in each run."""
    from onnxruntime.quantization import quantize_dynamic
    from transformers import BertConfig, BertModel

    torch.manual_seed(0)
    model, ids = Encoder(BertModel(BertConfig(attn_implementation="eager"))).eval(), torch.ones(1, 128).long()
    names = ["input_ids", "attention_mask"]
    torch.onnx.export(model, (ids, ids.clone()), path, input_names=names, opset_version=17, dynamo=False)
    quantize_dynamic(path, path)


def main(folder, *names):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name in names or [*MODELS, BERT]:
        if not (path := Path(folder, f"{name}.onnx")).exists():
            quantized_bert(path) if name == BERT else export(name, path)
        if name in QUANTIZED and not (quantized := Path(folder, f"{name}_qdq_int8.onnx")).exists():
            quantize(name, path, quantized)
        print(path, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
