"""The file beside a model that holds its tunings, in a table for each case and target."""

import os
from pathlib import Path

import msgspec

from toolchain.config.toml_files import FORMAT, TomlFile
from toolchain.engine import files
from toolchain.spec.errors import UsageError
from toolchain.spec.tuning import Tuning

Tunings = dict[tuple[str, str], Tuning]


def tuning_path(model_path: str) -> str:
    return f"{os.path.splitext(model_path)[0]}.tuning.toml"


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


def save_tuning(root: Path, model_path: str, case: str, target: str, tuning: Tuning | None) -> None:
    """The other tables, and people's comments, stay as they are. None takes the table out."""
    import tomlkit

    if case == "format":
        raise UsageError(f"{model_path}: a case named format cannot be tuned, since that key holds the file's version")
    path = root / tuning_path(model_path)
    document = tomlkit.parse(path.read_text(encoding="utf-8-sig") if path.exists() else f"format = {FORMAT}\n")
    targets = document.setdefault(case, tomlkit.table(is_super_table=True))
    if tuning is None:
        targets.pop(target, None)
    else:
        fields = msgspec.to_builtins(tuning)
        tried = tomlkit.array().multiline(True)
        for one in fields.pop("tried", ()):
            tried.append(row := tomlkit.inline_table())
            row.update(one)
        targets[target] = fields | ({"tried": tried} if tried else {})
    if not targets:
        del document[case]
    files.write(str(path), tomlkit.dumps(document).encode())
