"""How each preset prepares a photo: as its models' own trainer does."""

from enum import StrEnum

from axfuse.runtime import op

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_IMAGENET_CROP = 224 / 256
_RETINAFACE_MEAN = (104, 117, 123)


class Preset(StrEnum):
    ultralytics = "ultralytics"
    ultralytics_classify = "ultralytics-classify"
    yolov5 = "yolov5"
    yolox = "yolox"
    imagenet = "imagenet"
    detr = "detr"
    rt_detr = "rt-detr"
    ssd = "ssd"
    retinaface = "retinaface"
    scrfd = "scrfd"
    yunet = "yunet"
    nanodet = "nanodet"
    fastestdet = "fastestdet"


def preprocessing(preset: Preset, width: int, height: int, channels: int = 3) -> op.Seq:
    color, fit, scale = _steps(preset, width, height)
    if channels == 1 and (color != "RGB" or scale != [op.to_tensor()]):
        raise ValueError(f"the {preset} preset gives three channels, but the model takes one")
    return op.seq(op.color_convert("GRAY" if channels == 1 else color, src="BGR"), *fit, *scale)


def _steps(
    preset: Preset, width: int, height: int
) -> tuple[str, list[op.Operator], list[op.Operator]]:
    """The colour format, the steps that give the size, and those that give the values."""

    def stretch(interpolation: str = "bilinear") -> list[op.Operator]:
        return [op.resize(width, height, interpolation=interpolation)]

    def in_corner(*fill: int) -> list[op.Operator]:
        return [op.letterbox(width, height, fill, align="top_left")]

    def middle(share: float) -> list[op.Operator]:
        crop = op.center_crop((height, width))
        if width == height:
            return [op.resize(size=round(width / share), interpolation="antialias"), crop]
        sides = int(width / share), int(height / share)
        return [op.resize(*sides, interpolation="antialias", fit="cover"), crop]

    unit: list[op.Operator] = [op.to_tensor()]
    levels: list[op.Operator] = [op.to_image_tensor(), op.to_dtype()]
    imagenet = [*unit, op.normalize(_IMAGENET_MEAN, _IMAGENET_STD)]
    match preset:
        case Preset.ultralytics | Preset.yolov5:
            return "RGB", [op.letterbox(width, height)], unit
        case Preset.ultralytics_classify:
            return "RGB", middle(1) if width == height else stretch("antialias"), unit
        case Preset.yolox:
            return "BGR", in_corner(114), levels
        case Preset.imagenet:
            return "RGB", middle(_IMAGENET_CROP), imagenet
        case Preset.detr:
            return "RGB", stretch("antialias"), imagenet
        case Preset.rt_detr:
            return "RGB", stretch(), unit
        case Preset.ssd:
            return "RGB", stretch(), [*levels, op.normalize((127,), (128,))]
        case Preset.retinaface:
            centred = op.normalize(_RETINAFACE_MEAN, (1,))
            return "BGR", in_corner(*_RETINAFACE_MEAN), [*levels, centred]
        case Preset.scrfd:
            return "RGB", in_corner(0), [*levels, op.normalize((127.5,), (128,))]
        case Preset.yunet:
            return "BGR", in_corner(0), levels
        case Preset.nanodet:
            return (
                "BGR",
                stretch(),
                [*unit, op.normalize(_IMAGENET_MEAN[::-1], _IMAGENET_STD[::-1])],
            )
        case Preset.fastestdet:
            return "BGR", stretch("area"), unit
