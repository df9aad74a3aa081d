"""Opens and rewrites a .pte. ExecuTorch's public API can only make one from an edge program."""

import torch
from executorch.exir._serialize._program import PTEFile, deserialize_pte_binary, serialize_pte_binary
from executorch.exir.scalar_type import ScalarType
from executorch.exir.tensor import enum_to_scalar_map, get_scalar_type, scalar_type_table

__all__ = ["get_scalar_type", "read_pte", "write_pte"]

# The format and the runtime have this type, and only the writer lacks it.
scalar_type_table[torch.uint64], enum_to_scalar_map[ScalarType.UINT64] = ScalarType.UINT64, torch.uint64


def read_pte(data: bytes) -> PTEFile:
    return deserialize_pte_binary(data)


def write_pte(pte: PTEFile) -> bytes:
    # Reading turns an absent table into an empty one, which would be written as such.
    pte.program.named_data = pte.program.named_data or None
    return bytes(serialize_pte_binary(pte, extract_delegate_segments=True))
