"""Transformers and ResNet-18 with their trained weights, from Hugging Face."""

import shutil
from functools import partial
from pathlib import Path

import samples
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from writing import Outputs, Writer, export

TOKENS = 64
MINILM, WHISPER = "sentence-transformers/all-MiniLM-L6-v2", "openai/whisper-tiny"


def vit(path: Path, attention: str, legacy_opset: int | None = None) -> None:
    model = transformers.ViTForImageClassification.from_pretrained(
        "google/vit-base-patch16-224", attn_implementation=attention
    )
    inputs, outputs = {"pixel_values": torch.randn(1, 3, 224, 224)}, ["logits"]
    export(Outputs(model, *outputs), inputs, path, outputs=outputs, legacy_opset=legacy_opset)


def minilm(path: Path, attention: str, legacy_opset: int | None = None) -> None:
    model = transformers.AutoModel.from_pretrained(MINILM, attn_implementation=attention)
    # Some tokens are padding, or tracing would leave the mask out.
    mask = (torch.arange(TOKENS) < TOKENS // 2).long()[None]
    inputs = {"input_ids": torch.randint(1000, 2000, (1, TOKENS)), "attention_mask": mask}
    outputs = ["last_hidden_state"]
    export(Outputs(model, *outputs), inputs, path, outputs=outputs, legacy_opset=legacy_opset)


def whisper(path: Path, attention: str) -> None:
    model = transformers.WhisperModel.from_pretrained(WHISPER, attn_implementation=attention)
    inputs, outputs = {"input_features": torch.randn(1, 80, 3000)}, ["last_hidden_state"]
    export(Outputs(model.encoder, *outputs), inputs, path, outputs=outputs)


def detr(path: Path, attention: str) -> None:
    model = transformers.DetrForObjectDetection.from_pretrained(
        "facebook/detr-resnet-50", attn_implementation=attention
    )
    inputs, outputs = {"pixel_values": torch.randn(1, 3, 512, 512)}, ["logits", "pred_boxes"]
    export(Outputs(model, *outputs), inputs, path, outputs=outputs)


def resnet18(path: Path) -> None:
    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    export(model, {"images": torch.randn(1, 3, 224, 224)}, path, outputs=["logits"])


def download(repository: str, file: str, path: Path) -> None:
    shutil.copyfile(hf_hub_download(repository, file), path)


def files() -> dict[str, Writer]:
    ready = partial(download, "Xenova/all-MiniLM-L6-v2")
    found: dict[str, Writer] = {
        "minilm-xenova.onnx": partial(ready, "onnx/model.onnx"),
        "tokenizer.json": partial(ready, "tokenizer.json"),
        "resnet18.onnx": resnet18,
        "minilm-samples.npz": partial(samples.text, model=MINILM, tokens=TOKENS),
        "whisper-samples.npz": partial(samples.speech, model=WHISPER),
    }
    for model in (minilm, whisper, vit, detr):
        for attention in ("eager", "sdpa"):
            found[f"{model.__name__}-{attention}.onnx"] = partial(model, attention=attention)
        if model in (minilm, vit):
            found[f"{model.__name__}-legacy.onnx"] = partial(
                model, attention="eager", legacy_opset=14
            )
    return found
