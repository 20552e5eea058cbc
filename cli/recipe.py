"""The steps around a model, and the pipeline file that spells them out."""

from collections.abc import Sequence
from dataclasses import dataclass

from axfuse.ir.errors import FormatError
from axfuse.runtime import op
from axfuse.runtime.formats.axe.reader import read_steps
from axfuse.runtime.formats.axe.schema import KIND, LOAD
from axfuse.runtime.formats.table import Table


@dataclass(frozen=True)
class Recipe:
    before: op.Seq
    """From a photo to the model's input. Calibration runs these very steps."""
    after: Sequence[op.Operator]

    def around(self, model: op.Operator) -> op.Seq:
        """A pipeline whose parameters are its own."""
        return op.seq(*self.before.parts(), model, *self.after).copy()


def with_load_step(file: Table) -> Table:
    """Only its `steps`. If they don't say where the model runs, it runs last."""
    steps = [step.entries for step in file.tables("steps")]
    has_model = any(step.get(KIND) == LOAD for step in steps)
    return Table({"steps": steps if has_model else [*steps, {KIND: LOAD}]}, file.place)


def read_recipe(file: Table) -> Recipe:
    """From a package's `steps`, where a bare `load` stands for the model."""
    file.only(["steps"])
    steps = file.tables("steps")
    places = [index for index, step in enumerate(steps) if step.entries.get(KIND) == LOAD]
    if len(places) != 1 or places == [0]:
        raise FormatError(
            f'{file.place} needs steps that prepare a photo, and then one step with op = "{LOAD}" '
            "where the model runs"
        )
    (place,) = places
    steps[place].only([KIND])
    entries = [step.entries for step in steps]
    entries[place] = {KIND: op.Identity.kind()}  # So that errors count the steps as the file does.
    operators = read_steps(Table({"steps": entries}, file.place))
    return Recipe(op.seq(*operators[:place]), operators[place + 1 :])
