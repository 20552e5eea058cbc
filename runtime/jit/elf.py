"""A minimal ELF linker for x86-64 Linux, so that a warm cache never has to load LLVM.

Loading LLVM takes longer than onnxruntime needs for a small model's first result. Kernels refer
only to their own constants and to subroutines. Any other object file goes to LLVM's linker.
"""

import ctypes
import mmap
import struct
import sys
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

_X86_64_ELF = b"\x7fELF\x02\x01", 62
_SHT_PROGBITS, _SHT_SYMTAB, _SHT_RELA = 1, 2, 4
_SHF_ALLOC = 2
_R_X86_64_PC32 = 2
_R_X86_64_GOTPCREL = 9, 41, 42
_STT_FUNC = 2


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    target: int
    alignment: int
    entry_size: int


def load(code: bytes, callees: Mapping[str, int]) -> int | None:
    """Link and map the object, and return its one function's address; None if unsupported."""
    if sys.platform != "linux" or (code[:6], code[18]) != _X86_64_ELF:
        return None
    if not (linked := _linked(code, callees)):
        return None
    image, entry = linked
    address = _map_executable(image)
    return address and address + entry


def _linked(code: bytes, callees: Mapping[str, int]) -> tuple[bytes, int] | None:
    """A position-independent image of code and constants, and the function's offset in it."""
    table, count = struct.unpack_from("<40xQ12xH", code)
    headers = struct.iter_unpack("<IIQQQQIIQQ", code[table : table + 64 * count])
    sections = list(map(_Section._make, headers))
    contents = [code[x.offset : x.offset + x.size] for x in sections]
    image, starts = bytearray(), {}
    for number, section in enumerate(sections):
        if section.kind == _SHT_PROGBITS and section.flags & _SHF_ALLOC:
            image += bytes(-len(image) % max(1, section.alignment))
            starts[number] = len(image)
            image += contents[number]
    (symbol_table,) = (i for i, x in enumerate(sections) if x.kind == _SHT_SYMTAB)
    symbols = list(struct.iter_unpack("<IBxHQ8x", contents[symbol_table]))
    names = contents[sections[symbol_table].link]
    image += bytes(-len(image) % 8)
    slots = {callee.encode(): len(image) + 8 * i for i, callee in enumerate(callees)}
    image += struct.pack(f"<{len(callees)}Q", *callees.values())
    for section, content in zip(sections, contents, strict=True):
        if section.kind == _SHT_RELA and section.target in starts:
            for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", content):
                at, _, shndx, position = symbols[symbol]
                if kind == _R_X86_64_PC32 and shndx in starts:
                    target = starts[shndx] + position
                elif kind in _R_X86_64_GOTPCREL and (name := _string(names, at)) in slots:
                    target = slots[name]
                else:
                    return None
                place = starts[section.target] + offset
                struct.pack_into("<i", image, place, target + addend - place)
    entries = [
        starts[shndx] + at for _, info, shndx, at in symbols if info & 15 == _STT_FUNC and shndx
    ]
    return (bytes(image), entries[0]) if len(entries) == 1 else None


def _string(table: bytes, start: int) -> bytes:
    return table[start : table.index(0, start)]


def _map_executable(image: bytes) -> int | None:
    """Python's own `mmap` would unmap the code at exit, while a daemon thread may be in it."""
    libc, size = _libc(), ctypes.c_size_t(len(image))
    private = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    address: int = libc.mmap(None, size, mmap.PROT_WRITE, private, -1, ctypes.c_long(0))
    if address == -1:
        return None
    ctypes.memmove(address, image, len(image))
    refused = libc.mprotect(ctypes.c_void_p(address), size, mmap.PROT_READ | mmap.PROT_EXEC)
    return None if refused else address


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_ssize_t
    return libc
