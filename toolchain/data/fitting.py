"""Makes arrays into tensors like the example's where that has only one meaning, and otherwise says what to do."""

from typing import Any, Protocol

import torch

from toolchain.internals.trees import tree_leaves
from toolchain.spec.errors import DataError

Tensors = list[torch.Tensor]


class ShapeError(DataError):
    """An array has a shape that does not fit. A caller that knows what the array was may have better advice."""

    def __init__(self, problem: str, advice: str) -> None:
        super().__init__(f"{problem}. {advice}")
        self.problem, self.advice = problem, advice


class Rows(Protocol):
    """An array that is read from its start, a few values at a time."""

    shape: tuple[int, ...]

    def take(self, count: int) -> torch.Tensor: ...


class TensorRows:
    def __init__(self, tensor: torch.Tensor) -> None:
        self.shape = tuple(tensor.shape)
        self._flat = tensor.detach().reshape(-1)

    def take(self, count: int) -> torch.Tensor:
        taken, self._flat = self._flat[:count], self._flat[count:]
        return taken.clone()


def count_samples(columns: list[Rows], wanted: Tensors) -> int:
    """An array is one sample, or many along a first axis. Either way it may lack the example's leading axes of 1."""
    if len(columns) != len(wanted):
        raise DataError(f"it holds {len(columns)} arrays, but the model takes {len(wanted)} tensors")
    counts = [_count(column.shape, tuple(like.shape)) for column, like in zip(columns, wanted, strict=True)]
    if len(set(counts)) > 1:
        raise DataError(f"its arrays hold different numbers of samples: {counts}")
    return counts[0] if counts else 1


def take_sample(columns: list[Rows], wanted: Tensors) -> Tensors:
    pairs = zip(columns, wanted, strict=True)
    return [_cast(column.take(like.numel()).reshape(like.shape), like) for column, like in pairs]


def check_like_example(sample: Any, example: Any) -> str | None:
    found, wanted = ([describe(leaf) for leaf in tree_leaves(arguments)] for arguments in (sample, example))
    return None if found == wanted else f"are ({', '.join(found)}), but the example inputs are ({', '.join(wanted)})"


def describe(leaf: Any) -> str:
    """Anything but a tensor is a constant of the exported graph, so it has to keep its value."""
    if isinstance(leaf, torch.Tensor):
        return f"{_type_name(leaf)}{list(leaf.shape)}"
    return repr(leaf) if isinstance(leaf, int | float | str | None) else type(leaf).__name__


def _count(found: tuple[int, ...], wanted: tuple[int, ...]) -> int:
    forms = [wanted[start:] for start in range(len(wanted) + 1) if set(wanted[:start]) <= {1}]
    for form in forms:
        if found == form:
            return 1
        if found and found[1:] == form:
            return found[0]
    problem = f"its shape is {list(found)}, but the example's is {list(wanted)}"
    if len(found) > 2 and len(wanted) > 2 and found[-1] == wanted[-3] != wanted[-1]:
        resize = "" if found[-3:-1] == wanted[-2:] else ", and resize it there"
        raise ShapeError(problem, f"Its channels come last; {_advice('x.movedim(-1, -3)')}{resize}")
    if found[1:] == wanted[1:] and len(found) == len(wanted) > 1:
        raise ShapeError(problem, f"The model takes batches of {wanted[0]}; give it batches of just that size")
    cropped = f"x[..., :{wanted[-1] if wanted else 1}]"
    raise ShapeError(problem, f"To crop, pad, resize or resample it, {_advice(cropped)}")


def _cast(tensor: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    cast = tensor.to(like.dtype)
    if like.is_floating_point() and not tensor.is_floating_point():
        problem = f"it holds {_type_name(tensor)} for an input of {_type_name(like)}"
        raise DataError(f"{problem}, and only you know how that is scaled; {_advice('x / 255')}")
    if tensor.dtype != like.dtype and not like.is_floating_point() and not torch.equal(cast.to(tensor.dtype), tensor):
        raise DataError(
            f"its {_type_name(tensor)} values do not fit an input of {_type_name(like)}; {_advice('x.round()')}"
        )
    return cast


def _advice(expression: str) -> str:
    return f"give the Case a function such as prepare=lambda x: {expression}"


def _type_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")
