import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter

from ns_instgs.finding.mask_files import mask_files, read_masks
from ns_splat.errors import InputError
from ns_splat.files.captures import Shot, load_photos
from ns_splat.files.captures.lens import Lens
from ns_splat.scene.camera import Camera
from ns_splat.scene.photo import Photo

PHOTO = Photo("1.jpg", Camera.looking_at([1, 0, 0], [0, 0, 0], [0, 0, 1], 80, 96, 64), np.zeros((64, 96, 3), "u1"))
LABELS = np.zeros((64, 96), "u1")
LABELS[8:32, 8:40], LABELS[32:56, 48:88] = 1, 2
COLOURS = np.uint8([[0, 0, 0], [200, 30, 0], [0, 30, 200]])


def paletted():
    image = Image.fromarray(LABELS)
    image.putpalette(COLOURS.ravel().tolist())
    return image


def cut_out(number):
    noise = np.random.default_rng(0).integers(256, size=(64, 96, 3), dtype="u1")
    return Image.fromarray(np.dstack([noise, (number == LABELS) * np.uint8(255)]))


def white(number):
    return Image.fromarray((number == LABELS) * np.uint8(255))


SAVED = {
    "grey": {"1.png": Image.fromarray(LABELS)},
    "16 bits": {"1.jpg.png": Image.fromarray(LABELS.astype("u2") + (LABELS > 0) * np.uint16(1000))},
    "palette": {"mask_1.PNG": paletted()},
    "colours": {"1_mask.png": Image.fromarray(COLOURS[LABELS])},
    "larger": {"1.png": Image.fromarray(LABELS.repeat(3, axis=0).repeat(3, axis=1))},
    "one class": {"1.png": Image.fromarray(LABELS > 0)},
    "a file each": {f"1_{number}.png": white(number) for number in (1, 2)},
    "a folder for the photo": {f"1/{number}.jpg": white(number) for number in (1, 2)},
    "a folder for each object": {f"chair {number}/1.png": cut_out(number) for number in (1, 2)},
    "soft": {f"1-{number}.png": white(number).filter(ImageFilter.GaussianBlur(0.3)) for number in (1, 2)},
}


def read(folder, pictures, lens=None):
    for name, image in pictures.items():
        (folder / name).parent.mkdir(exist_ok=True)
        image.save(folder / name)
    return read_masks(PHOTO, mask_files(folder, ["1.jpg"])["1.jpg"], lens, torch.device("cpu")).masks.numpy()


@pytest.mark.parametrize("saved", SAVED)
def test_masks_are_read_however_they_were_saved(saved, tmp_path):
    (tmp_path / "._1.png").write_bytes(b"what macOS leaves")
    masks = read(tmp_path, SAVED[saved])
    assert len(masks) == 2 + (saved == "one class")
    for wanted in (LABELS == 1, LABELS == 2):
        assert max((mask & wanted).sum() / (mask | wanted).sum() for mask in masks) > (0.8 if saved == "soft" else 0.99)


@pytest.mark.parametrize(
    ("files", "photos", "expected"),
    [
        (["1_2.png", "2_1.png", "8_1.png", "12_1.png", "3_1.png"], ["1.jpg", "2.jpg", "3.jpg"], [0, 1, 4]),
        (["1/1.png", "2/1.png", "8/2.png", "3/1.png"], ["1.jpg", "2.jpg", "3.jpg"], [0, 1, 3]),
        (["b/a 1.png", "c/a 1.png", "a 1.png"], ["images/b/a 1.JPG", "images/c/a 1.JPG"], [0, 1]),
    ],
)
def test_files_go_to_their_own_photos(files, photos, expected, tmp_path):
    for name in files:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert mask_files(tmp_path, photos) == {
        photo: [tmp_path / files[n]] for photo, n in zip(photos, expected, strict=True)
    }


@pytest.mark.parametrize(
    ("pictures", "cause"),
    [
        ({}, "holds no pictures"),
        ({"other.png": white(1)}, "no file, such as other.png, is named after a training photo"),
        ({"1.png": Image.fromarray(LABELS.T)}, "1.png: at 64x96, it has another shape"),
        ({"1.png": cut_out(1).convert("RGB")}, "1.png: it looks like a photo"),
        ({"1.jpg": Image.fromarray(100 * LABELS)}, "1.jpg: JPEG keeps only black and white"),
    ],
)
def test_what_is_no_mask_is_refused_by_name(pictures, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, pictures)


def test_masks_are_undistorted_as_the_photos_are(tmp_path):
    lens = Lens(80, 80, 48, 32, 96, 64, "SIMPLE_RADIAL", (0.5,))
    masks = read(tmp_path, {"1.png": white(2)}, lens)
    (photo,) = load_photos([Shot("1.png", tmp_path / "1.png", PHOTO.camera, lens)], 10**6)
    assert (masks[0] != (photo.rgb[..., 0] > 127)).sum() < 0.1 * (masks[0] != (LABELS == 2)).sum()
