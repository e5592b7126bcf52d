"""The networks that `gpu.py` times, in PyTorch with seeded weights, and their ONNX exports."""

import functools
import io
import warnings

import numpy as np
import timm
import torch
import torchvision
from torch import nn
from torch.nn import functional

TOKENS = 128


class EncoderLayer(nn.Module):
    def __init__(self, width, heads, hidden):
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.merge = (nn.Linear(width, width) for _ in range(4))
        self.expand, self.contract = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x, mask):
        q, k, v = (
            part(x).view(*x.shape[:2], self.heads, -1).transpose(1, 2)
            for part in (self.query, self.key, self.value)
        )
        attended = functional.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2)
        x = self.first_norm(x + self.merge(attended))
        return self.second_norm(x + self.contract(functional.gelu(self.expand(x))))


class MiniLM(nn.Module):
    """The shape of all-MiniLM-L6-v2: token ids and an attention mask in, a vector for each token out."""

    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(30522, 384), nn.Embedding(512, 384)
        self.norm = nn.LayerNorm(384)
        self.layers = nn.ModuleList(EncoderLayer(384, 12, 1536) for _ in range(6))

    def forward(self, ids, mask):
        x = self.norm(self.words(ids) + self.places.weight[: ids.shape[1]])
        mask = (1 - mask[:, None, None, :].to(x.dtype)) * -10000
        for layer in self.layers:
            x = layer(x, mask)
        return x


NETWORKS = {
    "MobileNetV2": torchvision.models.mobilenet_v2,
    "ResNet-50": torchvision.models.resnet50,
    "MiniLM": MiniLM,
    "EfficientNet-B0": functools.partial(timm.create_model, "efficientnet_b0"),
    "ConvNeXt-T": functools.partial(timm.create_model, "convnext_tiny", ls_init_value=0.1),
    "ViT-B/16": functools.partial(timm.create_model, "vit_base_patch16_224"),
    "ResNet-18 at 640": functools.partial(timm.create_model, "resnet18"),
}


def inputs_for(name, batch):
    rng = np.random.default_rng(0)
    if name == "MiniLM":
        mask = np.tile(np.arange(TOKENS) < TOKENS - 8, (batch, 1))
        return [rng.integers(0, 30522, (batch, TOKENS)), mask.astype(np.int64)]
    side = 640 if name.endswith("at 640") else 224
    return [rng.standard_normal((batch, 3, side, side), np.float32)]


def seeded(name):
    """Batch normalization gets the statistics of real activations, so that these keep their size."""
    torch.manual_seed(0)
    module = NETWORKS[name]()
    for part in module.modules():
        if isinstance(part, nn.BatchNorm2d):
            part.momentum = 1
            nn.init.uniform_(part.weight, 0.2, 0.6)
            nn.init.uniform_(part.bias, 0.2, 0.6)
    with torch.no_grad():
        module.train()(*map(torch.from_numpy, inputs_for(name, 2)))
    return module.eval()


def exported(module, inputs):
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, tuple(map(torch.from_numpy, inputs)), file, opset_version=17, dynamo=False)
    return file.getvalue()
