"""The instruction sets that code is generated for, and the choice among them."""

from dataclasses import dataclass

from axfuse.runtime.environment import forced_isa
from axfuse.runtime.jit.host import cpu_features

REFERENCE = "reference"


@dataclass(frozen=True)
class Isa:
    """A vector has `lanes` 32-bit lanes, and the CPU has `registers` vector registers."""

    name: str
    lanes: int
    registers: int
    architecture: str = ""
    features: tuple[str, ...] = ()
    tuning: str = "generic"
    """The CPU whose model LLVM orders the instructions for. It never changes which it may use."""

    @property
    def runs_here(self) -> bool:
        return all(name in cpu_features() for name in self.features)


AVX512 = Isa("avx512", 16, 32, "x86_64", ("avx512f", "avx512bw", "avx512dq", "avx512vl"))
AVX512VNNI = Isa("avx512vnni", 16, 32, "x86_64", (*AVX512.features, "avx512vnni"))
AVXVNNI = Isa("avxvnni", 8, 16, "x86_64", ("avx2", "avxvnni"))
# Of LLVM's models, this one gives the fastest kernels on Zen 3.
AVX2 = Isa("avx2", 8, 16, "x86_64", ("avx2",), "znver4")
NEONI8MM = Isa("neoni8mm", 4, 32, "aarch64", ("dotprod", "i8mm"))
NEONDOT = Isa("neondot", 4, 32, "aarch64", ("dotprod",))
GENERIC = Isa("generic", 4, 16)

ISAS = {isa.name: isa for isa in (AVX512VNNI, AVX512, AVXVNNI, AVX2, NEONI8MM, NEONDOT, GENERIC)}
"""Fastest first."""


def select_isa() -> Isa | None:
    """What `AXFUSE_ISA` asks for, or else this CPU's best. `None` asks for the NumPy reference."""
    name = forced_isa()
    if name == REFERENCE:
        return None
    usable = [isa.name for isa in ISAS.values() if isa.runs_here]
    if name and name not in usable:
        problem = "this CPU cannot run it" if name in ISAS else "no instruction set has that name"
        raise ValueError(
            f"AXFUSE_ISA is {name!r}, but {problem}; "
            f"unset it, or choose from {', '.join(usable)}, {REFERENCE}"
        )
    return ISAS[name or usable[0]]
