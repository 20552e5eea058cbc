"""Small models of many families, with random weights, to find what the compiler can't take.

Image models expect RGB with ImageNet's normalization, and text models tokens below `VOCABULARY`.
"""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import networks
import timm
import torch
import torchvision
import transformers as hf
from torch import nn
from torchvision.io import decode_image
from torchvision.transforms.functional import normalize, resize
from writing import DATA, Outputs, Writer, export

CLASSES = 40
VOCABULARY = 500
LEGACY_OPSET = 17
IMAGENET_MEAN, IMAGENET_DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]

Inputs = Callable[[int], Mapping[str, torch.Tensor]]
"""Draws a model's inputs, for a batch of the given size."""


def images(size: int) -> Inputs:
    def draw(batch: int) -> dict[str, torch.Tensor]:
        photos = sorted((DATA / "images/coco/calibration").iterdir())[:batch]
        pixels = [resize(decode_image(x, mode="RGB"), [size, size]) / 255 for x in photos]
        return {"images": normalize(torch.stack(pixels), IMAGENET_MEAN, IMAGENET_DEVIATION)}

    return draw


def tokens(batch: int) -> dict[str, torch.Tensor]:
    return {"input_ids": torch.randint(VOCABULARY, (batch, 32))}


def signal(name: str, *shape: int) -> Inputs:
    return lambda batch: {name: torch.randn(batch, *shape)}


def from_timm(name: str, size: int = 128, *, fixed: bool = False) -> tuple[Callable, Inputs]:
    """A `fixed` model is built for one input size."""
    options = {"img_size": size} if fixed else {}
    return partial(timm.create_model, name, num_classes=CLASSES, **options), images(size)


def from_torchvision(name: str, size: int = 128, **options: object) -> tuple[Callable, Inputs]:
    return partial(torchvision.models.get_model, name, num_classes=CLASSES, **options), images(size)


def segmenter(name: str) -> tuple[Callable, Inputs]:
    build, inputs = from_torchvision(name, weights_backbone=None)
    return lambda: Outputs(build(), "out"), inputs


def from_transformers(name: str, output: str, **settings: object) -> Callable:
    def build() -> nn.Module:
        kind = getattr(hf, name)
        return Outputs(kind(kind.config_class(**settings)), output)

    return build


def text(name: str, output: str, **settings: object) -> tuple[Callable, Inputs]:
    return from_transformers(name, output, vocab_size=VOCABULARY, **settings), tokens


SMALL = {
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
WAV2VEC2 = {"conv_dim": (128,) * 7, **SMALL}

TRACED = {
    "shufflenet_v2": from_torchvision("shufflenet_v2_x0_5"),
    "mobilenet_v3": from_torchvision("mobilenet_v3_small"),
    "squeezenet": from_torchvision("squeezenet1_1"),
    "googlenet": from_torchvision("googlenet", aux_logits=False, init_weights=False),
    "regnet_y": from_torchvision("regnet_y_400mf"),
    "densenet": from_torchvision("densenet121", 64),
    "lraspp": segmenter("lraspp_mobilenet_v3_large"),
    "deeplab_v3": segmenter("deeplabv3_mobilenet_v3_large"),
    "ghostnet": from_timm("ghostnet_050"),
    "ghostnet_v2": from_timm("ghostnetv2_100"),
    "mobilevit": from_timm("mobilevit_xxs"),
    "mobilevit_v2": from_timm("mobilevitv2_050"),
    "convnext": from_timm("convnext_atto"),
    "convnext_v2": from_timm("convnextv2_atto"),
    "efficientnet_v2": from_timm("tf_efficientnetv2_b0"),
    "mixnet": from_timm("mixnet_s"),
    "resnext": from_timm("seresnext26d_32x4d", 64),
    "res2net": from_timm("res2net50_48w_2s", 64),
    "resnest": from_timm("resnest14d", 64),
    "eca_resnet": from_timm("eca_resnet33ts", 64),
    "resnet_groupnorm": from_timm("resnet50_gn", 64),
    "hrnet": from_timm("hrnet_w18_small"),
    "mlp_mixer": from_timm("mixer_s32_224", fixed=True),
    "poolformer": from_timm("poolformer_s12"),
    "levit": from_timm("levit_128s", 224),
    "efficientvit": from_timm("efficientvit_b0"),
    "deit": from_timm("deit_tiny_distilled_patch16_224", fixed=True),
    "swin": from_timm("swin_tiny_patch4_window7_224", 224),
    "edgenext": from_timm("edgenext_xx_small"),
    "pvt_v2": from_timm("pvt_v2_b0"),
    "unet": (networks.UNet, images(96)),
    "style_transfer": (networks.style_transfer, images(96)),
    "super_resolution": (networks.SuperResolution, images(48)),
    "temporal_conv": (networks.TemporalConv, signal("features", 40, 100)),
    "segformer": (
        from_transformers("SegformerForSemanticSegmentation", "logits", num_labels=CLASSES),
        images(128),
    ),
    "wav2vec2_front": (
        lambda: hf.Wav2Vec2Model(hf.Wav2Vec2Config(**WAV2VEC2)).feature_extractor,
        signal("waveform", 8000),
    ),
}
CAPTURED = {
    "gpt2": text("GPT2LMHeadModel", "logits", n_embd=128, n_layer=2, n_head=4, use_cache=False),
    "llama": text("LlamaForCausalLM", "logits", num_key_value_heads=2, use_cache=False, **SMALL),
    "t5_encoder": text(
        "T5EncoderModel", "last_hidden_state", d_model=128, d_kv=32, d_ff=256, num_layers=2
    ),
    "bert": text("BertForSequenceClassification", "logits", num_labels=CLASSES, **SMALL),
    "wav2vec2": (
        from_transformers("Wav2Vec2ForCTC", "logits", **WAV2VEC2),
        signal("waveform", 8000),
    ),
    # The two exporters spell shuffles, norms, padding and attention differently.
    **{
        f"{name}-dynamo": TRACED[name]
        for name in ("shufflenet_v2", "style_transfer", "unet", "convnext", "segformer", "deit")
    },
}


def enliven(model: nn.Module, inputs: Inputs) -> None:
    """Make a fresh model like a trained one: no branch is switched off, and norms fit the data."""
    for name, parameter in model.named_parameters():
        if parameter.numel() > 1 and parameter.min() == parameter.max():
            is_offset = name.endswith(("bias", "beta", "biases", "token", "embed"))
            middle = 0.0 if is_offset else 1.0 if parameter.max() == 1 else 0.3
            nn.init.normal_(parameter, middle, 0.1 if middle else 0.02)
    model.eval()
    norms = [x for x in model.modules() if isinstance(x, nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.train().momentum = 1.0
    if norms:
        with torch.no_grad():
            model(*inputs(32).values())


def write(build: Callable, inputs: Inputs, legacy_opset: int | None, path: Path) -> None:
    enliven(model := build(), inputs)
    export(model, inputs(1), path, legacy_opset=legacy_opset)


def files() -> dict[str, Writer]:
    return {
        f"{name}.onnx": partial(write, *recipe, opset)
        for recipes, opset in ((TRACED, LEGACY_OPSET), (CAPTURED, None))
        for name, recipe in recipes.items()
    }
