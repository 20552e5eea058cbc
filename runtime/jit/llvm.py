"""From LLVM text to object code, and from object code to an address. Callers hold `llvm_lock`."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from llvmlite import binding

from axfuse.runtime.jit.isa import Isa


def object_code(text: str, isa: Isa) -> bytes:
    return bytes(_machine(isa).emit_object(_optimized(text, isa)))


def assembly(text: str, isa: Isa) -> str:
    """Assembly text. The instruction set need not be this CPU's."""
    return str(_machine(isa).emit_assembly(_optimized(text, isa)))


def link(code: bytes, name: str, callees: Mapping[str, int]) -> int:
    """Load object code for the life of the process, and find a function in it."""
    for callee, address in callees.items():
        binding.add_symbol(callee, address)
    engine = _engine()
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return int(engine.get_function_address(name))


def _optimized(text: str, isa: Isa) -> Any:
    machine = _machine(isa)
    module = binding.parse_assembly(text, binding.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # Generators unroll and vectorize for themselves, so a few clean-up passes are enough.
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_loop_rotate_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, binding.create_pass_builder(machine, binding.PipelineTuningOptions()))
    return module


@cache
def _machine(isa: Isa) -> Any:
    triple = binding.get_process_triple()
    if not isa.runs_here:
        triple = f"{isa.architecture}-unknown-linux-gnu"
    # LLVM would otherwise split half of the int16 dot products into a multiply and an add.
    tuning = ["fast-dpwssd"] if any(name.endswith("vnni") for name in isa.features) else []
    return _new_machine(triple, ",".join(f"+{name}" for name in (*isa.features, *tuning)))


@cache
def _engine() -> Any:
    machine = _new_machine(binding.get_process_triple(), "")
    return binding.create_mcjit_compiler(binding.parse_assembly(""), machine)


def _new_machine(triple: str, features: str) -> Any:
    if triple == binding.get_process_triple():  # The other targets would take time and memory.
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
    else:
        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
    target = binding.Target.from_triple(triple)
    # `elf.load` needs PC-relative constants. Elsewhere LLVM's default lets a call reach any
    # address, such as that of `__chkstk`, with which Windows code sets up a large stack frame.
    is_elf = triple.startswith("x86_64") and "linux" in triple
    model = {"reloc": "pic", "codemodel": "small"} if is_elf else {}
    return target.create_target_machine(features=features, opt=2, jit=True, **model)
