"""The preprocessing and postprocessing around a model, and the TOML file that lists them."""

from collections.abc import Sequence
from dataclasses import dataclass

import tomli_w

from axfuse.ir.errors import FormatError
from axfuse.runtime import op
from axfuse.runtime.formats.axe.reader import StepReader
from axfuse.runtime.formats.axe.schema import KIND, LOAD
from axfuse.runtime.formats.axe.writer import describe_step
from axfuse.runtime.formats.manifest import parse_toml
from axfuse.runtime.formats.validation import Table, check_keys, convert


@dataclass(frozen=True)
class Recipe:
    before: op.Seq
    """From a photo to the model's input. Calibration runs these very steps."""
    after: Sequence[op.Operator]

    def around(self, model: op.Operator) -> op.Seq:
        """The whole pipeline, as a copy that can be edited."""
        return op.seq(*self.before.parts(), model, *self.after).copy()


def read_recipe(file: Table, name: str) -> Recipe:
    """The file has a package's `steps`, where a bare `load` stands for the model."""
    check_keys(file, ["steps"], name)
    steps = convert(file.get("steps", []), list[Table], f"{name}: steps")
    places = [index for index, step in enumerate(steps) if step.get(KIND) == LOAD]
    if len(places) != 1 or places == [0]:
        raise FormatError(
            f'{name} needs steps that prepare a photo, and then one step with op = "{LOAD}" '
            "where the model runs"
        )
    (place,) = places
    check_keys(steps[place], [KIND], f"{name}: steps[{place}]")
    # A placeholder, so that errors number the steps as the file does.
    steps = [*steps[:place], {KIND: op.Identity.kind()}, *steps[place + 1 :]]
    operators = StepReader().steps(steps, name)
    return Recipe(op.seq(*operators[:place]), operators[place + 1 :])


def write_steps(steps: Sequence[op.Operator]) -> str:
    return tomli_w.dumps({"steps": list(map(describe_step, steps))})


def read_steps(text: str, name: str) -> tuple[op.Operator, ...]:
    if not (steps := StepReader().steps(parse_toml(text.encode(), name).get("steps", []), name)):
        raise FormatError(f"{name} has no steps")
    return steps
