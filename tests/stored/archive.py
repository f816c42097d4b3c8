"""Runs in an archive, with the folder that they lay in replaced by a placeholder."""

import tarfile
from pathlib import Path

import torch
import yaml

HERE = Path(__file__).parent
_PLACEHOLDER = Path("/STORED")


def pack(folder, archive):
    _move(folder, folder, _PLACEHOLDER)

    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(archive, "w:xz") as file:
        for path in sorted(folder.iterdir()):
            file.add(path, path.name, filter=anonymous)


def unpack(archive, folder):
    with tarfile.open(archive) as file:
        file.extractall(folder, filter="data")
    _move(folder, _PLACEHOLDER, folder)
    return folder


def _move(folder, old, new):
    """Runs name their inputs and themselves by absolute paths."""

    def moved(value):
        if isinstance(value, dict):
            return {key: moved(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(moved, value))
        return value.replace(str(old), str(new)) if isinstance(value, str) else value

    for path in folder.rglob("*.ckpt"):
        torch.save(moved(torch.load(path, weights_only=True)), path)
    for path in folder.rglob("report.json"):
        path.write_text(moved(path.read_text()))
    for path in folder.rglob("config.yml"):
        config = yaml.compose(path.read_text(), yaml.SafeLoader)
        _move_in(config, old.parts, new.parts)
        path.write_text(yaml.serialize(config))


def _move_in(node, old, new):
    """In config.yml, a path is text, or in format 1 the list of its parts."""
    if isinstance(node, yaml.ScalarNode):
        node.value = node.value.replace(str(Path(*old)), str(Path(*new)))
        return
    if "Path" in node.tag and tuple(part.value for part in node.value[: len(old)]) == old:
        node.value[: len(old)] = [yaml.ScalarNode("tag:yaml.org,2002:str", part) for part in new]
    for child in node.value:
        _move_in(child[1] if isinstance(child, tuple) else child, old, new)
