"""A program is run as a sequence of calls. A sample of a model without state is a sequence of one."""

from collections.abc import Iterable, Sequence
from typing import Any

Feedback = tuple[tuple[int, int], ...]
"""Pairs of an output and the input that it feeds in the next call, each by its position among the flat values."""


class Call(list[Any]):
    """The flat arguments of one call."""

    def __init__(self, leaves: Iterable[Any], continues: bool = False, feedback: Feedback = ()) -> None:
        super().__init__(leaves)
        self.continues = continues
        """Whether the call meets the state that the call before it left, and not the start state."""
        self.feedback = feedback

    def with_values(self, leaves: Iterable[Any]) -> "Call":
        return Call(leaves, self.continues, self.feedback)


def continues(call: list[Any]) -> bool:
    return isinstance(call, Call) and call.continues


def fed(call: list[Any], previous_outputs: Sequence[Any]) -> list[Any]:
    """The call's arguments, with the outputs of the call before it where they belong."""
    leaves = list(call)
    for output, position in call.feedback if isinstance(call, Call) and call.continues else ():
        leaves[position] = previous_outputs[output]
    return leaves


def stream_lengths(calls: Iterable[Call]) -> tuple[int, ...]:
    lengths: list[int] = []
    for call in calls:
        lengths.append((lengths.pop() if call.continues else 0) + 1)
    return tuple(lengths)
