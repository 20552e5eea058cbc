"""The worker's end of the socket and the shared memory. src/protocol.c is the other end.

A message is made of 64-bit numbers, and of bytes that follow their count. Tensors are a count and,
for each, its name, type, rank, shape (C ints), and the offset and size of its data in the memory.

    load     ->  count, and for each model: trust, whether it is in memory, its bytes or path
             <-  for each model: 0 and its inputs without data, or a status and a message
             <-  the number of slots, and the models as JSON
    request  ->  model, tensors, the offset for the outputs
             <-  in the same order: 0 and tensors, or a status and a message
"""

import mmap
import os
import socket
import struct
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from axfuse.ir.types import Array, TensorType

_TYPE_NAMES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64",
    9: "bool", 10: "float16", 11: "float64", 12: "uint32", 13: "uint64",
}  # fmt: skip
TYPE_CODES = {np.dtype(name): code for code, name in _TYPE_NAMES.items()}
_NUMBER = struct.Struct("q")
_KEPT_MAPS = 64

Field = int | bytes


class Channel:
    """One thread may read while another writes."""

    def __init__(self, connection: int, memory: int) -> None:
        self._socket = socket.socket(fileno=connection)
        self._reader = self._socket.makefile("rb")
        self._memory = os.fdopen(memory, "wb")
        # The host reuses its slots, and a cached mapping needs no page faults.
        self._mapped = lru_cache(_KEPT_MAPS)(self._map)

    def number(self) -> int:
        return int(_NUMBER.unpack(self._read(_NUMBER.size))[0])

    def blob(self) -> bytes:
        return self._read(self.number())

    def tensors(self) -> dict[str, Array]:
        """Views of the shared memory, which hold until the reply is sent."""
        return dict(self._tensor() for _ in range(self.number()))

    def store(self, names: Sequence[str], arrays: Sequence[Array], offset: int) -> list[Field]:
        """Write the arrays to the shared memory, and give the fields that describe them."""
        fields: list[Field] = [len(arrays)]
        self._memory.seek(offset)
        for name, array in zip(names, arrays, strict=True):
            fields += describe(name, TensorType.of(array), offset, array.nbytes)
            offset += self._memory.write(array.ravel().data)
        self._memory.flush()
        return fields

    def send(self, *fields: Field) -> None:
        parts = (
            _NUMBER.pack(len(x)) + x if isinstance(x, bytes) else _NUMBER.pack(x) for x in fields
        )
        self._socket.sendall(b"".join(parts))

    def _read(self, size: int) -> bytes:
        if len(content := self._reader.read(size)) < size:
            raise ConnectionError("the host has hung up")
        return content

    def _tensor(self) -> tuple[str, Array]:
        name, dtype, rank = self.blob().decode(), _TYPE_NAMES[self.number()], self.number()
        shape = struct.unpack(f"{rank}i", self.blob())
        offset, size = self.number(), self.number()
        return name, np.ndarray(shape, dtype, self._mapped(offset, size) if size else None)

    def _map(self, offset: int, size: int) -> mmap.mmap:
        return mmap.mmap(self._memory.fileno(), size, offset=offset)


def sizes(tensor: TensorType) -> list[int]:
    return [-1 if size is None else size for size in tensor.shape or ()]


def describe(name: str, tensor: TensorType, offset: int = 0, size: int = 0) -> list[Field]:
    shape = sizes(tensor)
    rank = -1 if tensor.shape is None else len(shape)
    code = TYPE_CODES[np.dtype(tensor.dtype)]
    return [name.encode(), code, rank, struct.pack(f"{len(shape)}i", *shape), offset, size]
