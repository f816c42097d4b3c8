import struct
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageCms

from ns_splat.files.captures import load_photos, read_capture, up_of_shots, working_camera
from tests.files.capture_builders import (
    assert_refused,
    count_refusals,
    edit_json,
    save_photo,
    scattered_cameras,
    write_colmap,
    write_transforms,
)

NOISE = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)
LEFT_HALF = np.tile(np.arange(64) < 32, (48, 1))


def capture_of(folder, name, size=(64, 48), **keys):
    """Returns the path of the only photo."""
    write_transforms(folder, [scattered_cameras()[0].resized(*size)], [name], **keys)
    return folder / name


def load(folder, max_pixels=10**6):
    return load_photos(read_capture(folder).shots, max_pixels)[0]


@pytest.mark.parametrize("size", [(640, 480), (644, 482), (641, 479)])
@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_shrinking_moves_nothing(tmp_path, name, size):
    x, y = np.meshgrid(np.arange(size[0]) + 0.5, np.arange(size[1]) + 0.5)
    spot = (255 * np.exp(-((x - 550.3) ** 2 + (y - 401.7) ** 2) / 800)).round().astype(np.uint8)
    save_photo(capture_of(tmp_path, name, size), pixels=spot, quality=98)
    (shot,) = read_capture(tmp_path).shots
    for max_pixels in (4000, 19_200, 100_000):
        (photo,), camera = load_photos([shot], max_pixels), working_camera(shot, max_pixels)
        assert vars(photo.camera) == vars(camera) and photo.rgb.shape == (camera.height, camera.width, 3)
        assert 0.95 * max_pixels < camera.width * camera.height <= max_pixels
        moments = cv2.moments(photo.rgb[..., 0].copy())
        centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5
        np.testing.assert_allclose(centre, np.array([550.3, 401.7]) * photo.rgb.shape[1::-1] / size, atol=0.04)


def test_shrinking_averages(tmp_path):
    save_photo(capture_of(tmp_path, "a.png"), pixels=NOISE)
    np.testing.assert_allclose(load(tmp_path, 16 * 12).rgb, NOISE.reshape(12, 4, 16, 4, 3).mean((1, 3)), atol=0.51)


def test_24_megapixels_come_to_a_working_size(tmp_path):
    path = capture_of(tmp_path, "a.jpg", (6000, 4000))
    photo = load(tmp_path, 375_000)
    assert photo.rgb.shape == (500, 750, 3) and photo.camera.cx == 375
    np.testing.assert_allclose(photo.rgb[250, 375], Image.open(path).getpixel((3000, 2000)), atol=1)


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_the_orientation_tag_is_ignored(tmp_path, name, orientation):
    path = capture_of(tmp_path, name)
    save_photo(path, pixels=NOISE)
    untagged = load(tmp_path).rgb
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    save_photo(path, pixels=NOISE, exif=exif)
    assert np.array_equal(load(tmp_path).rgb, untagged)


@pytest.mark.parametrize(("size", "cause"), [((48, 64), "turned"), ((64, 36), "cropped")])
def test_a_photo_of_another_shape_is_refused(tmp_path, size, cause):
    save_photo(capture_of(tmp_path, "a.png"), size)
    assert_refused(lambda: read_capture(tmp_path), "a.png", cause)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("channels", [[0], [0, 1, 2]], ids=["grey", "colour"])
def test_every_depth_gives_the_same_bytes(tmp_path, name, bits, channels):
    stored = NOISE[..., channels[::-1]]
    cv2.imwrite(str(capture_of(tmp_path, name)), stored if bits == 8 else stored.astype(np.uint16) * 257)
    photo = load(tmp_path)
    assert np.array_equal(photo.rgb, np.broadcast_to(NOISE[..., channels], NOISE.shape)) and photo.alpha is None


def test_transparent_colours_do_not_bleed(tmp_path):
    pixels = np.zeros((48, 64, 4), np.uint8)
    pixels[:, ::2], pixels[:, 1::2] = (200, 0, 0, 255), (0, 255, 0, 0)
    save_photo(capture_of(tmp_path, "a.png"), pixels=pixels)
    photo = load(tmp_path, 32 * 24)
    assert (photo.rgb == [100, 0, 0]).all() and np.abs(photo.alpha - 127.5).max() == 0.5


def test_an_opaque_alpha_channel_is_dropped(tmp_path):
    save_photo(capture_of(tmp_path, "a.png"), pixels=np.dstack([NOISE, np.full((48, 64), 255, np.uint8)]))
    photo = load(tmp_path)
    assert photo.alpha is None and np.array_equal(photo.rgb, NOISE)


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("00.png.png", LEFT_HALF),
        ("00.png", LEFT_HALF.astype(np.uint8)),
        ("00.png", LEFT_HALF.astype(np.uint16)),
        ("00.png", np.dstack([LEFT_HALF * np.uint8(255)] * 3)),
        ("00.png", np.dstack([NOISE, LEFT_HALF * np.uint8(255)])),
        ("00.png", LEFT_HALF.repeat(2, 0).repeat(2, 1)),
        ("00.png", np.dstack([LEFT_HALF * np.uint8(255)] * 3 + [255 - np.eye(48, 64, dtype=np.uint8)])),
        ("00.png", np.dstack([LEFT_HALF * np.uint8(255)] * 3 + [255 - 255 * np.eye(48, 64, 40, dtype=np.uint8)])),
        ("00.png.mask.png", LEFT_HALF),
        ("../images/00.png.mask.png", LEFT_HALF),
        ("../images/00_mask.png", LEFT_HALF),
        ("../images/dynamic_mask_00.png", ~LEFT_HALF),
    ],
)
def test_masks_beside_a_colmap_model(tmp_path, name, pixels):
    write_colmap(tmp_path, scattered_cameras(2))
    save_photo(tmp_path / "masks" / name, pixels=pixels)
    masked, plain = load_photos(read_capture(tmp_path).shots, 10**6)
    assert np.array_equal(masked.mask, LEFT_HALF) and plain.mask is None


def test_a_mask_follows_its_photo_through_shrinking_and_undistortion(tmp_path):
    hole = np.full((48, 64), 255, np.uint8)
    hole[5:20, 41:60] = 0
    save_photo(capture_of(tmp_path, "a.png", k1=-0.2), pixels=hole)
    edit_json(tmp_path / "transforms.json", lambda content: content["frames"][0].update(mask_path="a.png"))
    photo = load(tmp_path, 1500)
    assert photo.rgb[photo.mask].min() > 240 and 0.08 < 1 - photo.mask.mean() < 0.17


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    path = capture_of(tmp_path, "a.png")
    content = path.read_bytes()
    for width, height in ((15_360, 11_520), (640_000, 480_000)):
        header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
        path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
        assert_refused(lambda: read_capture(tmp_path), path, "175 megapixels")


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_damage_ends_in_a_clear_error(tmp_path, name):
    path = capture_of(tmp_path, name)
    save_photo(path, pixels=NOISE)
    assert count_refusals(path, lambda: load(tmp_path), path) >= 28


def test_beside_transforms_only_a_marked_name_is_a_mask(tmp_path):
    write_transforms(tmp_path, scattered_cameras(2))
    save_photo(tmp_path / "masks/00.png.mask.png", pixels=LEFT_HALF)
    save_photo(tmp_path / "masks/01.png", pixels=LEFT_HALF)
    masked, plain = load_photos(read_capture(tmp_path).shots, 10**6)
    assert np.array_equal(masked.mask, LEFT_HALF) and plain.mask is None


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("kept", [0, 0.7])
def test_a_photo_that_was_cut_short_is_left_out_by_name(tmp_path, caplog, suffix, kept):
    write_transforms(tmp_path, scattered_cameras(3), [f"{name}.{suffix}" for name in "abc"])
    save_photo(tmp_path / f"b.{suffix}", pixels=NOISE)
    content = (tmp_path / f"b.{suffix}").read_bytes()
    (tmp_path / f"b.{suffix}").write_bytes(content[: int(kept * len(content))])
    (tmp_path / f"c.{suffix}").write_bytes(content + b"what a phone appends")
    assert [photo.name[0] for photo in load_photos(read_capture(tmp_path).shots, 10**6)] == ["a", "c"]
    assert f"b.{suffix} is left out" in caplog.text


def display_p3():
    """The sRGB profile, with the primaries of Display P3 as adapted to D50."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    primaries = {
        b"rXYZ": (0.5151, 0.2412, -0.0011),
        b"gXYZ": (0.292, 0.6922, 0.0419),
        b"bXYZ": (0.1571, 0.0666, 0.7841),
    }
    for tag, xyz in primaries.items():
        (offset,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, offset + 8, *(round(value * 65536) for value in xyz))
    return bytes(profile)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.HEIC"])
def test_a_colour_profile_is_converted_to_srgb(tmp_path, name):
    pillow_heif.register_heif_opener()
    pixels = np.full((48, 64, 3), (212, 55, 46), np.uint8)
    save_photo(capture_of(tmp_path, name), pixels=pixels, icc_profile=display_p3(), quality=100)
    np.testing.assert_allclose(load(tmp_path).rgb[24, 24], (230, 30, 30), atol=3)


@pytest.mark.parametrize(("orientation", "top"), [(1, (0, -1, 0)), (3, (0, 1, 0)), (6, (-1, 0, 0)), (8, (1, 0, 0))])
def test_the_orientation_tag_says_where_up_was(tmp_path, orientation, top):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    save_photo(capture_of(tmp_path, "a.jpg"), exif=exif)
    (shot,) = read_capture(tmp_path).shots
    np.testing.assert_allclose(shot.camera.camera_from_world.rotation @ up_of_shots([shot]), top, atol=1e-6)
