"""The file beside a model that holds its tunings, in a table for each case and target."""

import codecs
import os
import tomllib
from pathlib import Path
from typing import Any

import msgspec

from toolchain.config.toml_files import FORMAT, TomlFile
from toolchain.engine import files
from toolchain.spec.errors import UsageError, suggestion
from toolchain.spec.text import decode_text
from toolchain.spec.tuning import Tuning

Tunings = dict[tuple[str, str], Tuning]
SUFFIX = ".tuning.toml"


def tuning_path(model_path: str) -> str:
    return os.path.splitext(model_path)[0] + SUFFIX


def refuse_unused(root: Path, paths: list[str], model_paths: list[str]) -> None:
    """A tuning file whose model was renamed would otherwise be ignored, and the model built without it."""
    expected = list(map(tuning_path, model_paths))
    for path in sorted(set(paths) - set(expected)):
        if os.path.realpath(root / path) not in (os.path.realpath(root / other) for other in expected):
            stem, stems = Path(path.removesuffix(SUFFIX)).name, [Path(model).stem for model in model_paths]
            problem = f"there is no model {stem} beside it, so rename, move or remove it"
            raise UsageError(f"{path}: {problem}.{suggestion(stem, stems)}")


def load_tunings(root: Path, model_path: str) -> Tunings:
    if not os.path.lexists(f"{root}/{(path := tuning_path(model_path))}"):
        return {}
    file, tunings = TomlFile(root / path, path), {}
    for case, targets in file.table.items():
        for target, table in targets.items() if isinstance(targets, dict) else [(case, None)]:
            if not isinstance(table, dict):
                raise file.error(target, f"`{target}` must stand in a table named [CASE.TARGET]")
            tunings[case, target] = file.convert(table, Tuning)
    return tunings


def save_tuning(root: Path, model_path: str, case: str, target: str, old: Tuning | None, new: Tuning) -> None:
    """Sets the values in which `new` differs from `old`. Every key and comment of the file stays where it is."""
    import tomlkit

    if case == "format":
        raise UsageError(f"{model_path}: a case named format cannot be tuned, since that key holds the file's version")
    name = tuning_path(model_path)
    advice = f"so it is left as it is; the settings found for [{case}.{target}] are {msgspec.json.encode(new).decode()}"
    if load_tunings(root, model_path).get((case, target)) != old:
        raise UsageError(f"{name} was edited during the search, {advice}")
    data = files.read(str(root / name)) or f"format = {FORMAT}\n".encode()
    document = tomlkit.parse(decode_text(data, name).replace("\r\n", "\n"))
    was, wanted = msgspec.structs.asdict(old or Tuning()), msgspec.structs.asdict(new)
    changes = msgspec.to_builtins({key: value for key, value in wanted.items() if value != was[key]})
    # A layer that is back at its finest steps keeps its key, and so its comment.
    new = msgspec.structs.replace(new, weight_steps=dict.fromkeys(was["weight_steps"], 1.0) | new.weight_steps)
    changes |= {"weight_steps": new.weight_steps} if "weight_steps" in changes else {}
    if "tried" in changes:
        rows, changes["tried"] = changes["tried"], tomlkit.array().multiline(True)
        for row in rows:
            changes["tried"].append(inline := tomlkit.inline_table())
            inline.update(row)
    # tomlkit can write some mixtures of dotted keys and inline tables wrongly, so its text is read back first.
    try:
        _merge(document, {case: {target: changes}})
        text = tomlkit.dumps(document)
        is_right = msgspec.convert(tomllib.loads(text)[case][target], Tuning) == new
    except (ValueError, KeyError):
        is_right = False
    if not is_right:
        raise UsageError(f"{name} cannot be edited in the form that it has, {advice}")
    text = text.replace("\n", "\r\n") if b"\r\n" in data else text
    files.rewrite(str(root / name), text.encode("utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8"))


def _merge(table: Any, changes: dict[str, Any]) -> None:
    for key, value in changes.items():
        if isinstance(value, dict) and key in table:
            _merge(table[key], value)
        elif key not in table or table[key] != value:
            table[key] = value
