"""A run's `config.yml`. Loading it would call whatever it names, so it is only parsed into nodes."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import yaml

from ns_splat.files.captures.listing import check_size
from ns_splat.files.refusal import blaming

MAX_CONFIG_BYTES = 1 << 22


@dataclass(frozen=True, eq=False)
class RunConfig:
    """Fields are named as in Python, such as `pipeline.model.sh_degree`. An absent one gives None."""

    file: Path
    root: yaml.MappingNode

    @staticmethod
    def read(file: Path) -> RunConfig:
        with blaming(file, yaml.YAMLError):
            check_size(file, MAX_CONFIG_BYTES)
            root = yaml.compose(file.read_bytes(), yaml.SafeLoader)
            if not isinstance(root, yaml.MappingNode) or "python/object" not in root.tag:
                raise ValueError("it is not the config of a nerfstudio run")
        return RunConfig(file, root)

    @property
    def ours(self) -> bool:
        """Whether one of this suite's packages defines the config."""
        return self.root.tag.rpartition(":")[2].startswith("ns_")

    def class_name(self, field: str) -> str | None:
        node = self._node(field)
        return None if node is None else node.tag.rpartition(":")[2]

    def text(self, field: str) -> str | None:
        node = self._node(field)
        return node.value if isinstance(node, yaml.ScalarNode) and not node.tag.endswith(":null") else None

    def path(self, field: str) -> Path | None:
        node = self._node(field)
        if not isinstance(node, yaml.SequenceNode):
            return None if (text := self.text(field)) is None else Path(text)
        return Path(*(part.value.replace("\\", "/") for part in node.value if isinstance(part, yaml.ScalarNode)))

    def _node(self, field: str) -> yaml.Node | None:
        node: yaml.Node | None = self.root
        for name in field.split("."):
            pairs = node.value if isinstance(node, yaml.MappingNode) else []
            node = next((value for key, value in pairs if key.value == name), None)
        return node
