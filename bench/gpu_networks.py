"""The networks that `gpu.py` times, in PyTorch with seeded weights, and their ONNX exports."""

import functools
import warnings

import numpy as np
import timm
import torch
import torchvision
import transformers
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


class VaeBlock(nn.Module):
    """A step of Stable Diffusion's decoder: latents of 64 x 64 in, a picture of twice that size out."""

    def __init__(self, width=256):
        super().__init__()

        def normed(columns=width):
            return [nn.GroupNorm(32, width, eps=1e-6), nn.SiLU(), nn.Conv2d(width, columns, 3, padding=1)]

        self.first = nn.Conv2d(4, width, 3, padding=1)
        self.residuals = nn.ModuleList(nn.Sequential(*normed(), *normed()) for _ in range(2))
        self.last = nn.Sequential(
            nn.Upsample(scale_factor=2), nn.Conv2d(width, width, 3, padding=1), *normed(3)
        )

    def forward(self, x):
        x = self.first(x)
        for residual in self.residuals:
            x = x + residual(x)
        return self.last(x)


class Hidden(nn.Module):
    """The last hidden state of a model from Transformers. Other settings keep their defaults."""

    def __init__(self, model, config, part=None, **settings):
        super().__init__()
        whole = getattr(transformers, model)(getattr(transformers, config)(**settings))
        self.model = getattr(whole, part) if part else whole

    def forward(self, x):
        return self.model(x).last_hidden_state


# These are exported by dynamo. The last six were picked before any of them was timed.
BY_DYNAMO = {
    "Qwen3": functools.partial(  # 8 of the 28 layers of the 0.6B model
        Hidden, "Qwen3Model", "Qwen3Config", vocab_size=32000, hidden_size=1024, intermediate_size=3072,
        num_hidden_layers=8, num_attention_heads=16, num_key_value_heads=8, use_cache=False,
    ),
    "VAE block": VaeBlock,
    "DINOv2-B": functools.partial(Hidden, "Dinov2Model", "Dinov2Config"),
    "RoBERTa": functools.partial(Hidden, "RobertaModel", "RobertaConfig"),
    "Swin-T": functools.partial(timm.create_model, "swin_tiny_patch4_window7_224"),
    "RegNetY-1.6GF": functools.partial(timm.create_model, "regnety_016"),
    "MobileNetV3": functools.partial(timm.create_model, "mobilenetv3_large_100"),
    "GPT-2": functools.partial(Hidden, "GPT2Model", "GPT2Config", use_cache=False),
    "ModernBERT": functools.partial(Hidden, "ModernBertModel", "ModernBertConfig", num_hidden_layers=9),
    "Whisper-tiny encoder": functools.partial(Hidden, "WhisperModel", "WhisperConfig", "encoder"),
}  # fmt: skip
_OF_TOKENS = "Qwen3", "RoBERTa", "GPT-2", "ModernBERT"
_SHAPES = {"ResNet-18 at 640": (3, 640, 640), "VAE block": (4, 64, 64), "Whisper-tiny encoder": (80, 3000)}

NETWORKS = BY_DYNAMO | {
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
    if name in _OF_TOKENS:
        return [rng.integers(3, 30000, (batch, TOKENS))]
    return [rng.standard_normal((batch, *_SHAPES.get(name, (3, 224, 224))), np.float32)]


def seeded(name):
    """Batch normalization gets the statistics of real activations, so that these keep their size."""
    torch.manual_seed(0)
    module = NETWORKS[name]()
    for part in module.modules():
        if isinstance(part, nn.BatchNorm2d):
            part.momentum = 1
            nn.init.uniform_(part.weight, 0.2, 0.6)
            nn.init.uniform_(part.bias, 0.2, 0.6)
        elif name in BY_DYNAMO:  # the exporter would drop biases of zero, and merge equal gains
            for vector in (x for x in part.parameters(recurse=False) if x.ndim == 1):
                vector.data += 0.02 * torch.randn_like(vector)
    if any(isinstance(part, nn.BatchNorm2d) for part in module.modules()):
        with torch.no_grad():
            module.train()(*map(torch.from_numpy, inputs_for(name, 2)))
    return module.eval()


def export(name, module, inputs, path):
    dynamo = name in BY_DYNAMO
    form = {"external_data": False, "verbose": False} if dynamo else {"opset_version": 17}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, tuple(map(torch.from_numpy, inputs)), path, dynamo=dynamo, **form)
