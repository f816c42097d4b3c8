"""Models by their name on the Hugging Face hub, or from a folder."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import xxhash
from jaxtyping import Float
from torch import Tensor

from ns_splat.errors import InputError
from ns_splat.progress import working

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_CHANGES = attrgetter("st_ino", "st_size", "st_mtime_ns", "st_ctime_ns")


def fast_precision() -> torch.autocast:
    """A context in which models run in bfloat16, on processors that multiply it faster than float32."""
    # The older releases of torch that we support have no public test for that.
    return torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported())


@contextmanager
def loading(name: str, flag: str) -> Iterator[Any]:
    """Yields `transformers`, which is quiet until the block ends. An error in the block becomes one line of advice."""
    try:
        with working(f"Loading {name}"), ExitStack() as afterwards:
            import transformers

            afterwards.callback(transformers.logging.set_verbosity, transformers.logging.get_verbosity())
            if transformers.logging.is_progress_bar_enabled():
                afterwards.callback(transformers.logging.enable_progress_bar)
            transformers.logging.set_verbosity_error()
            transformers.logging.disable_progress_bar()
            yield transformers
    except InputError:
        raise
    except Exception as error:  # The hub, its HTTP client and the weights' readers share no base class.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"the model {name} could not be loaded ({cause}). Without a connection, fetch it elsewhere with "
            f"`hf download NAME --local-dir FOLDER`, and pass {flag} FOLDER"
        ) from error


def pretrained(kind: Any, name: str, **options: Any) -> Any:
    """`kind.from_pretrained`, which would otherwise make up the weights that are missing."""
    model, loaded = kind.from_pretrained(name, output_loading_info=True, **options)
    if loaded["missing_keys"]:
        raise InputError(f"{name}: it is not a {kind.__name__}: it lacks {min(loaded['missing_keys'])}")
    return model.float().requires_grad_(False)


def processed(processor: Any, pictures: Sequence[Float[Tensor, "h w 3"]], **options: Any) -> Any:
    """A model's inputs for these pictures, made by its own image processor on the pictures' device."""
    planes = [picture.permute(2, 0, 1) for picture in pictures]
    return processor(planes, do_rescale=False, input_data_format="channels_first", return_tensors="pt", **options)


def fingerprint(name: str) -> list[Any]:
    """For a cache's key, without loading the model: the content of a file or folder, or the revision on the hub."""
    path = Path(name)
    if not path.exists():
        return [name, _revision(name)]
    files = sorted(file for file in path.iterdir() if file.is_file()) if path.is_dir() else [path]
    return [(file.name, _digest(file, *_CHANGES(file.stat()))) for file in files]


@lru_cache(4096)
def _digest(file: Path, *_changes: int) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, xxhash.xxh3_128).hexdigest()  # type: ignore[arg-type]


def _revision(name: str) -> str | None:
    """The hub's revision of the copy on this machine, or None if the model cannot be had."""
    import huggingface_hub as hub

    with suppress(Exception):  # As in `loading`.
        config = hub.try_to_load_from_cache(name, "config.json") or hub.hf_hub_download(name, "config.json")
        return Path(config).parent.name
    return None


def prepared(
    picture: Float[Tensor, "h w 3"], height: int, width: int, statistics: tuple[tuple[float, ...], ...] = IMAGENET
) -> Float[Tensor, "1 3 height width"]:
    """The picture resized and normalised, for a model that is run at other sizes than its processor allows."""
    batch = F.interpolate(picture.permute(2, 0, 1)[None], (height, width), mode="bilinear", antialias=True)
    mean, deviation = batch.new_tensor(statistics)[..., None, None]
    return (batch - mean) / deviation
