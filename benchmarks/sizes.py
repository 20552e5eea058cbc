"""How the device's time for YOLOv8n grows with its pixels, from 320 to 1280, on one thread."""

import numpy as np
import onnx
from common import CALIBRATION, YOLOV8N, machine, median_times, use_threads

from axfuse import compiler
from axfuse.cli.presets import preprocessing
from axfuse.ir.dialects.device.boundary import DeviceSegment
from axfuse.runtime import emulator
from axfuse.runtime.image_files import find_images

SIZES = (320, 640, 1280)


def segment_at(size: int) -> DeviceSegment:
    """The model without its postamble, whose anchors suit one size only."""
    model = onnx.shape_inference.infer_shapes(onnx.load(YOLOV8N.source))
    (region,) = compiler.check(model).regions.values()
    body = onnx.utils.Extractor(model).extract_model(["images"], [x.name for x in region.outputs])
    del body.graph.value_info[:]
    for value in (*body.graph.input, *body.graph.output):
        for axis in value.type.tensor_type.shape.dim[2:]:
            axis.dim_param = "any"
    prepare = preprocessing(YOLOV8N.preset, size, size)
    quantized = compiler.quantize(body, find_images(CALIBRATION)[:1], transform_fn=prepare)
    (segment,) = (x for x in quantized.operators if isinstance(x, DeviceSegment))
    return segment


if __name__ == "__main__":
    runners = {}
    for size in SIZES:
        segment = segment_at(size)
        run, buffer = emulator.load(segment), segment.inputs[0].blank()
        runners[str(size)] = lambda _, run=run, buffer=buffer: run(buffer)
    use_threads(1)
    print(machine())
    for size, milliseconds in zip(
        SIZES, median_times(runners, [np.empty(0)] * 3).values(), strict=True
    ):
        print(f"{size}: {milliseconds:6.1f} ms, {1e6 * milliseconds / size**2:.0f} ns a pixel")
