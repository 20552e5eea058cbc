"""What quantization did to a model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from axfuse.compiler.report.comparison import EXACT_DB, ChannelGroup

_LINES = 10
POOR_DB = 15.0


@dataclass(frozen=True)
class LayerError:
    """What the outputs lose when this layer's weights and result are rounded, and nothing else."""

    name: str
    kind: str
    snr_db: float
    """With the noise of all channel groups together, each relative to its own signal."""
    worst_group: str
    """Of the groups that it feeds, the one that suffers most."""
    keep_on_host: tuple[str, ...]
    """The layer and those that read it. With all on the host, its result is never rounded."""


@dataclass(frozen=True)
class Widening:
    """Tensors or weights that the compiler has given 16 bits, and what the worst output gained."""

    name: str
    gain_db: float


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """Printing it shows the worst groups and layers."""

    samples: int = 0
    """How many calibration samples were compared with the float model."""
    input_ranges: Mapping[str, Sequence[float]] = field(default_factory=dict)
    groups: Sequence[ChannelGroup] = ()
    rank: Callable[[], list[LayerError]] = list
    unvaried: Sequence[str] = ()
    """The tensors that enter the device, and had one value in each channel throughout."""
    segments: int = 0
    device_mac_share: float = 0.0
    int16_mac_share: float = 0.0
    """Of the device's multiply-accumulates, those with a 16-bit operand."""
    widenings: Sequence[Widening] = ()
    overall_db: float = EXACT_DB
    """The signal to noise of the worst output, each taken as a whole."""
    min_snr_db: float | None = None
    """What was asked for."""

    @cached_property
    def layers(self) -> list[LayerError]:
        """The worst first. It is measured on first use, with a few float runs in all."""
        return self.rank()

    @property
    def warning(self) -> str:
        """Empty, unless calibration has shown too little or the outputs are poor."""
        return "\n".join(filter(None, (self._monotony, self._collapse or self._shortfall)))

    @property
    def _monotony(self) -> str:
        if not self.unvaried:
            return ""
        first, *others = self.unvaried
        names = f"{first!r} and {len(others)} more" if others else repr(first)
        return (
            f"{names} never varied in calibration, so other values "
            "will be clipped there; calibrate on typical inputs, not on zeros or placeholders"
        )

    @property
    def _collapse(self) -> str:
        lost = [f"{x.label} ({x.snr_db:.1f} dB)" for x in self.groups if x.collapsed]
        if not lost:
            return ""
        more = f"; and {len(lost) - _LINES} more groups" if lost[_LINES:] else ""
        return (
            f"ACCURACY COLLAPSED in {'; '.join(lost[:_LINES])}{more}. The error there is "
            "about as large as the values. Check that the calibration data is typical and has no "
            "outliers; then set min_snr_db=20 (--min-snr 20), or print "
            "compiler.quantize(...).report and name its first layers in keep_on_host"
        )

    @property
    def _shortfall(self) -> str:
        worst = min(self.groups, key=lambda x: x.snr_db, default=None)
        if worst and self.min_snr_db is not None and worst.snr_db < self.min_snr_db:
            return (
                f"min_snr_db={self.min_snr_db:g} is not reached: {worst.label} has "
                f"{worst.snr_db:.1f} dB, and moving layers to the host does not help; ask for less"
            )
        if self.min_snr_db is not None or self.overall_db >= POOR_DB:
            return ""
        return (
            f"an output's signal to noise is only {self.overall_db:.1f} dB, so its results will "
            "differ visibly from the float model's; set min_snr_db=25 (--min-snr 25) to have the "
            "compiler spend time for accuracy"
        )

    def as_dict(self) -> dict[str, Any]:
        """Everything, as data that `json.dumps` takes."""
        return {
            "samples": self.samples,
            "input_ranges": dict(self.input_ranges),
            "groups": list(map(asdict, self.groups)),
            "unvaried": list(self.unvaried),
            "segments": self.segments,
            "device_mac_share": self.device_mac_share,
            "int16_mac_share": self.int16_mac_share,
            "widenings": list(map(asdict, self.widenings)),
            "layers": list(map(asdict, self.layers)),
        }

    def __repr__(self) -> str:
        return f"<report on {len(self.groups)} channel groups; print it>"

    def __str__(self) -> str:
        lines = [
            f"input {name!r}: calibrated on {low:.4g}..{high:.4g}"
            for name, (low, high) in self.input_ranges.items()
        ]
        lines.append(f"signal to noise against the float model, on {self.samples} samples:")
        for x in sorted(self.groups, key=lambda x: (not x.collapsed, x.snr_db))[:_LINES]:
            lines.append(f"{x.snr_db:7.1f} dB  {x.label}{'  COLLAPSED' * x.collapsed}")
        if self.widenings:
            lines.append(
                f"widened to 16 bits, which {self.int16_mac_share:.1%} of the "
                "multiply-accumulates then use, and what the worst output gained:"
            )
            best = sorted(self.widenings, key=lambda x: -x.gain_db)
            lines += [f"{x.gain_db:+7.1f} dB  {x.name}" for x in best[:_LINES]]
            if rest := best[_LINES:]:
                lines.append(f"{sum(x.gain_db for x in rest):+7.1f} dB  {len(rest)} more")
        lines.append("layers, by the error that each alone causes at the outputs:")
        lines += [f"{x.snr_db:7.1f} dB  {x.kind} {x.name!r}" for x in self.layers[:_LINES]]
        if self.layers:
            lines.append(f"to spare the first: keep_on_host={list(self.layers[0].keep_on_host)}")
        return "\n".join(lines)
