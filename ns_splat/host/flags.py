"""How a method presents its flags to `ns-train`."""

from __future__ import annotations

import inspect
from typing import Annotated, Any

from nerfstudio.plugins.types import MethodSpecification
from tyro.constructors import PrimitiveConstructorSpec

from ns_splat.host.haste import spare_module_searches


def _switched(words: list[str]) -> bool:
    if words not in ([], ["True"], ["False"]):
        raise ValueError("it takes no value, or True or False")
    return words != ["False"]


Switch = Annotated[
    bool,
    PrimitiveConstructorSpec("*", "[True|False]", _switched, lambda on: isinstance(on, bool), lambda on: [str(on)]),
]
"""A flag that may stand alone. The host's own booleans all want a value."""


def specification(config: type[Any]) -> MethodSpecification:
    """The entry point of a trainer's config class, whose docstring describes the method.

    `--help` lists a dataclass's fields in order, which would put the host's twenty before the method's own.
    """
    spare_module_searches()
    fields = config.__dataclass_fields__
    own_first = (name for base in config.__mro__ for name in inspect.get_annotations(base))
    config.__dataclass_fields__ = {name: fields[name] for name in own_first if name in fields}
    return MethodSpecification(config(), inspect.getdoc(config))
