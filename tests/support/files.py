"""Takes model files apart, and puts them together again as a forger or a ZIP tool would."""

import hashlib
import io
import json
import tomllib
import warnings
import zipfile
from pathlib import Path

import onnx
import tomli_w

DATA = Path(__file__).parent.parent / "data"
AXM, AXE = DATA / "model-1.0.axm", DATA / "pipeline-1.0.axe"
AXM_2 = DATA / "model-2.0.axm"

_CODECS = {
    ".toml": (lambda x: tomllib.loads(x.decode()), lambda x: tomli_w.dumps(x).encode()),
    ".json": (json.loads, lambda x: json.dumps(x).encode()),
    ".onnx": (onnx.load_from_string, lambda x: x.SerializeToString()),
}


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(entries, method=zipfile.ZIP_STORED):
    """`entries` are pairs of a name or a ZipInfo, and content."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive, warnings.catch_warnings(action="ignore"):
        for name, content in entries:
            archive.writestr(name, content)
    return buffer.getvalue()


def parts_of(path):
    """Each member as something that can be edited in place."""
    members = members_of(path).items()
    return {name: _codec(name)[0](content) for name, content in members}


def forged(parts):
    """The archive of these parts, with its checksums made right again."""
    (manifest,) = (name for name in parts if name.endswith(".toml"))
    members = {name: _codec(name)[1](part) for name, part in parts.items() if name != manifest}
    sums = {name: hashlib.sha256(content).hexdigest() for name, content in members.items()}
    text = tomli_w.dumps(parts[manifest] | {"sha256": sums})
    return zipped([(manifest, text), *members.items()])


def _codec(name):
    return _CODECS.get(Path(name).suffix, (bytearray, bytes))
