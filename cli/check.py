"""`axfuse check`."""

from dataclasses import replace
from typing import Any

from axfuse import compiler
from axfuse.cli import options
from axfuse.cli.source import Source, editing
from axfuse.cli.terminal import announce, say, say_json
from axfuse.compiler.placement import Placement


def check_model(
    model: options.SourceModel,
    input_shape: options.InputShapes = None,
    keep_on_host: options.KeepOnHost = None,
    target: options.Target = "emulator",
    as_json: options.AsJson = False,
    plugin: options.Plugin = None,
    outputs: options.Outputs = None,
    dump_ir: options.DumpIr = None,
    explain: options.Explain = False,
    input_value: options.InputValues = None,
) -> None:
    """Say what would run on the device, and why each other node stays on the host.

    It needs no photos, and writes nothing.
    """
    source = Source(model, editing(plugin, outputs, input_value))
    config = replace(
        source.config,
        dump_ir=dump_ir,
        input_shapes=source.shapes(input_shape or ()),
        keep_on_host=keep_on_host or (),
        target=target,
    )
    announce(f"Partitioning {model}")
    placement = compiler.check(source.model, config)
    rules = placement.explain().split("\n") if explain else []
    if as_json:
        say_json(_as_data(placement) | ({"rules": rules} if explain else {}))
    else:
        say(*str(placement).split("\n"), *rules)


def _as_data(placement: Placement) -> dict[str, Any]:
    return {
        "segments": placement.segments,
        "device_mac_share": placement.device_mac_share,
        "host_nodes": [
            {"name": node.operator.name, "kind": node.operator.kind(), "reason": reason}
            for node, reason in placement.partition.reasons
        ],
        "sidecar": placement.ending.reasons if placement.ending else [],
    }
