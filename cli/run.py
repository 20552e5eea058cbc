"""`axfuse run`."""

import json
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from axfuse.cli.presenting import as_line, records, save_annotated
from axfuse.cli.presets import Preset, class_names, detector, load_compiled
from axfuse.ir.vision.image import find_images, read_image


def run_model(
    file: Annotated[Path, typer.Argument(help="The compiled detector.")],
    images: Annotated[list[Path], typer.Argument(help="Image files, or folders of them.")],
    save: Annotated[Path | None, typer.Option(help="A folder for annotated pictures.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="One JSON line for each image.")] = False,
    preset: Annotated[
        Preset | None, typer.Option(help="How to prepare images, if the file doesn't say.")
    ] = None,
) -> None:
    """Find objects in photos with a compiled detector."""
    compiled = load_compiled(file)
    pipeline = detector(compiled, preset).optimized()
    names = class_names(compiled.model.metadata)
    paths = list(_expanded(images))
    taken = {path.resolve() for path in paths}
    for path in paths:
        image = read_image(path)
        found = records(pipeline(image), names, image)
        if as_json:
            print(json.dumps({"image": str(path), "detections": found}), flush=True)
        else:
            print(f"{path}: {len(found)} found", *map(as_line, found), sep="\n", flush=True)
        if save:
            save_annotated(image, found, _free_name(save, path, taken))


def _expanded(sources: Sequence[Path]) -> Iterator[Path]:
    for source in sources:
        found = find_images(source) if source.is_dir() else [source]
        if not source.exists() or not found:
            raise FileNotFoundError(f"there is no image at {source}")
        yield from found


def _free_name(folder: Path, image: Path, taken: set[Path]) -> Path:
    """A name that overwrites neither an input nor another result of this run."""
    suffix = ".png" if image.suffix.lower() == ".png" else ".jpg"
    numbered = (folder / f"{image.stem}{f'-{n}' * (n > 1)}{suffix}" for n in count(1))
    path = next(path for path in numbered if path.resolve() not in taken)
    taken.add(path.resolve())
    return path
