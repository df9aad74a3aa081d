"""Tasks and the files between them, in Graphviz's DOT language."""

import json
from collections.abc import Callable, Iterator

from toolchain.engine.cache.action import Record
from toolchain.engine.graph.step import Step, declared_name
from toolchain.engine.graph.task import Task


def dot(tasks: list[Task], cached: Callable[[Step], Record | None]) -> Iterator[str]:
    """A box for each step, whatever the number of its tasks, and a note for each file. Bold files are in build/."""
    by_step: dict[Step, list[Task]] = {}
    for task in tasks:
        by_step.setdefault(task.step, []).append(task)
    nodes = {step: f"step{number}" for number, step in enumerate(by_step)}
    outputs = {step: (cached(step) or own[0]).outputs for step, own in by_step.items()}
    yield "digraph lowerit {"
    yield "  rankdir=LR; node [shape=note];"
    for step, own in by_step.items():
        node, layout = nodes[step], own[0].layout
        colour = "palegreen" if cached(step) else "khaki"
        names = "\n".join(task.name for task in own)
        yield f"  {node} [shape=box, style=filled, fillcolor={colour}, label={_quoted(names)}];"
        for need in own[0].needs if not step.feeds else ():
            yield f"  {nodes[need.step]} -> {node} [style=dashed];"
        for constant in step.constants:
            file = _quoted(f"{constant.name} {constant.digest[:8]}")
            yield f"  {file} [label={_quoted(constant.name)}]; {file} -> {node};"
        for feed in step.feeds:
            for name in (name for name in outputs[feed.step] if declared_name(name) in feed.names):
                yield f"  {_quoted(f'{nodes[feed.step]}/{name}')} -> {node};"
        for name in outputs[step]:
            style = "style=bold" if layout and layout.path_of(name) else "color=gray, fontcolor=gray40"
            file = _quoted(f"{node}/{name}")
            yield f"  {file} [label={_quoted(name)}, {style}]; {node} -> {file};"
    yield "}"


def _quoted(text: str) -> str:
    """DOT escapes a quote, a backslash and a new line as JSON does."""
    return json.dumps(text, ensure_ascii=False)
