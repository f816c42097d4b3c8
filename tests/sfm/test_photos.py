import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image

from ns_splat.sfm.photos import PlainPhoto, copy_photos, find_photos, lens_groups

PICTURE = np.uint8(np.random.default_rng(0).integers(0, 255, (3, 4, 1))).repeat(16, 0).repeat(16, 1).repeat(3, 2)


def exif_of(fix=None, orientation=1, focal=None):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    if focal:
        exif[ExifTags.IFD.Exif] = {ExifTags.Base.FocalLengthIn35mmFilm: focal}
    if fix is not None:
        latitude, longitude = ((abs(x) // 1, abs(x) * 60 % 60 // 1, round(abs(x) * 3600 % 60, 5)) for x in fix[:2])
        exif[ExifTags.IFD.GPSInfo] = {1: "NS"[fix[0] < 0], 2: latitude, 3: "EW"[fix[1] < 0], 4: longitude, 6: fix[2]}
    return exif


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.HEIC"])
def test_a_photo_is_copied_upright_with_its_mask_lens_and_fix(tmp_path, name):
    pillow_heif.register_heif_opener()
    (tmp_path / "in/masks").mkdir(parents=True)
    exif = exif_of((-33.5, -70.25, 520.0), orientation=6, focal=28)
    Image.fromarray(np.rot90(PICTURE)).save(tmp_path / "in" / name, exif=exif.tobytes(), quality=95)
    mask = PICTURE[..., 0] > 100
    Image.fromarray(mask if "HEIC" in name else np.rot90(mask)).save(tmp_path / "in/masks/a.png")
    (photo,) = copy_photos(tmp_path / "in", tmp_path / "out")
    assert photo.name == name.replace("HEIC", "jpg") and photo.fix == (-33.5, -70.25, 520.0)
    assert photo.focal == pytest.approx(64 * 28 / 35)
    copy = Image.open(tmp_path / "out/images" / photo.name)
    assert np.abs(np.asarray(copy).astype(int) - PICTURE).mean() < 3 and copy.getexif().get(274, 1) == 1
    assert np.array_equal(np.asarray(Image.open(tmp_path / "out/masks" / f"{photo.name}.png")) > 0, mask)


@pytest.mark.parametrize("name", ["a.jpg.mask.png", "a_mask.png", "dynamic_mask_a.png", "mask/a.png"])
def test_a_mask_among_the_photos_is_used_and_is_no_photo(tmp_path, name):
    (tmp_path / "in/mask").mkdir(parents=True)
    Image.fromarray(PICTURE).save(tmp_path / "in/a.jpg")
    kept = PICTURE[..., 0] > 100
    Image.fromarray(~kept if "dynamic" in name else kept).save(tmp_path / "in" / name)
    assert [photo.name for photo in copy_photos(tmp_path / "in", tmp_path / "out")] == ["a.jpg"]
    assert np.array_equal(np.asarray(Image.open(tmp_path / "out/masks/a.jpg.png")) > 0, kept)


def test_a_damaged_photo_is_left_out_by_name_and_the_others_keep_their_bytes(tmp_path, caplog):
    (tmp_path / "in").mkdir()
    Image.fromarray(PICTURE).save(tmp_path / "in/good.jpg", exif=exif_of((0, 0, 0)))
    (tmp_path / "in/cut.jpg").write_bytes((tmp_path / "in/good.jpg").read_bytes()[:-100])
    (photo,) = copy_photos(tmp_path / "in", tmp_path / "out")
    assert photo.fix is None and "cut.jpg" in caplog.text
    assert (tmp_path / "out/images/good.jpg").read_bytes() == (tmp_path / "in/good.jpg").read_bytes()


def test_the_pictures_of_a_run_below_plain_photos_are_not_photos(tmp_path):
    run = tmp_path / "outputs/e/splat/t"
    for path in (tmp_path / "a.png", tmp_path / "day 2/b.png", tmp_path / "._a.png", run / "capture/images/a.png"):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 6)).save(path)
    (run / ".lock").touch()
    assert list(find_photos(tmp_path)) == ["a.png", "day 2/b.png"]


def test_photos_share_a_lens_by_exif_or_else_by_size_unless_they_are_from_the_web():
    def groups(*photos):
        return lens_groups([PlainPhoto(str(index), *photo) for index, photo in enumerate(photos)])

    assert groups((4, 3, "wide"), (4, 3, "tele"), (4, 3, "wide"), (3, 4, "wide")) == [0, 1, 0, 2]
    assert groups((4, 3), (3, 4), (4, 3)) == [0, 1, 0]
    assert groups((4, 3), (5, 3), (6, 3), (4, 3)) == [0, 1, 2, 3]
