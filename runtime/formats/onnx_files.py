"""Loads ONNX files, and says what a file is when it is not one."""

import os
import re
import zipfile
from os import PathLike
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto
from onnx.external_data_helper import ExternalDataInfo

from axfuse.ir.dialects.onnx.protos import external_tensors
from axfuse.ir.errors import FormatError

_CHECKPOINT = "a PyTorch checkpoint; export the model with torch.onnx.export"
_SIGNATURES = {
    (b"version https://git-lfs",): "a Git LFS pointer; fetch the model with `git lfs pull`",
    (b"<!doctype", b"<html", b"<head", b"<?xml"): "an HTML page; download the raw file instead",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): f"a pickle, such as {_CHECKPOINT}",
    (b"\x89hdf",): "an HDF5 (Keras) file; convert the model with tf2onnx",
    (b"\x1f\x8b",): "a gzip archive; unpack it first",
    (b"\x89png", b"\xff\xd8\xff"): "an image; give the model's file instead",
    (b"\x93numpy",): "a NumPy array; give the model's file instead",
}
_MEMBERS = {
    "archive_format": "a PyTorch .pt2 program; open it with op.pt2_model",
    "data.pkl": _CHECKPOINT,
    ".toml": "a compiled model or a pipeline package; open it with `axfuse inspect` or op.load",
}
# Hugging Face, DVC and git-annex name each file in their stores by a hash of its content.
_DIGEST = re.compile("[0-9a-f]{30}")


def load_onnx(path: str | PathLike[str]) -> ModelProto:
    """The model with all its weights inside, wherever they were stored."""
    path = Path(path)
    if path.is_dir():
        raise FormatError(f"{path} is a folder, not an ONNX model; give the .onnx file")
    if not path.exists():
        raise FileNotFoundError(f"there is no model file {path}")
    content = path.read_bytes()
    model = _parse(content)
    if model is None:
        raise FormatError(f"{path} is not an ONNX model: it is {_identify(path, content)}")
    for tensor in external_tensors(model):
        _load_weights(tensor, path)
    return model


def _parse(content: bytes) -> ModelProto | None:
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        return None
    return model if model.graph.output and model.opset_import else None


def _identify(path: Path, content: bytes) -> str:
    if not content:
        return "empty; download or export it again"
    start = content[:256].lstrip().lower()
    for signatures, description in _SIGNATURES.items():
        if start.startswith(signatures):
            return description
    if content[4:8] == b"TFL3":
        return "a TensorFlow Lite model; convert it with tf2onnx"
    if content.startswith(b"PK"):
        return _identify_archive(path)
    return "cut short, damaged or in another format; download or export it again"


def _identify_archive(path: Path) -> str:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except zipfile.BadZipFile:
        return "a damaged ZIP archive; download or export it again"
    for ending, description in _MEMBERS.items():
        if any(name.endswith(ending) for name in names):
            return description
    return "a ZIP archive; unpack it first"


def _load_weights(tensor: TensorProto, model_path: Path) -> None:
    """ONNX's own loader refuses every link, and caches are made of links."""
    try:
        place = ExternalDataInfo(tensor)
        side_file = _side_file(place.location, model_path)
        with side_file.open("rb") as file:
            file.seek(place.offset or 0)
            size = side_file.stat().st_size
            tensor.raw_data = file.read(size if place.length is None else min(place.length, size))
        tensor.data_location = TensorProto.DEFAULT
        del tensor.external_data[:]
        try:
            onnx.numpy_helper.to_array(tensor)
        except ValueError as error:
            raise ValueError(f"{side_file} is cut short; copy it again ({error})") from error
    except (ValueError, OSError) as error:
        raise FormatError(f"{model_path} keeps its weights in a side file, but {error}") from error


def _side_file(name: str, model_path: Path) -> Path:
    """A model from elsewhere must not get this machine's other files compiled in as weights."""
    if Path(name).anchor or os.pardir in Path(os.path.normpath(name)).parts:
        raise ValueError(f"its name {name!r} leaves the model's folder; export the model again")
    path = model_path.parent / name
    if not path.is_file():
        raise ValueError(f"{path} is missing; put it beside the model")
    real, folders = path.resolve(), (model_path.parent.resolve(), model_path.resolve().parent)
    if not (any(map(real.is_relative_to, folders)) or _DIGEST.search(real.name)):
        raise ValueError(
            f"{path} links to {real}, which is neither in the model's folder nor in a cache; "
            "if it does hold the weights, copy it in place of the link"
        )
    return path
