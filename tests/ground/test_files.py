import shutil

import numpy as np
import pycolmap
import pytest
from PIL import Image

from ns_ground.collection import read_collections
from ns_ground.export import export
from ns_splat.errors import InputError
from ns_splat.files.captures import read_capture
from ns_splat.files.captures.response import Response, write_responses
from tests.ground.rooms import any_frame


def write_model(root, number, text=False, rename=lambda name: name, lens="SIMPLE_RADIAL"):
    """COLMAP's own synthetic scene, whose observations are exact, with photos of noise at half its size."""
    options = pycolmap.SyntheticDatasetOptions(num_rigs=2, num_frames_per_rig=2, num_points3D=40)
    if lens == "OPENCV_FISHEYE":
        options.camera_model_id, options.camera_params = lens, [900, 910, 512, 384, 0.02, 0, 0, 0]
    pycolmap.set_random_seed(number)
    model, random = pycolmap.synthesize_dataset(options), np.random.default_rng(number)
    (root / "sparse" / str(number)).mkdir(parents=True)
    (root / "images").mkdir(exist_ok=True)
    for index, image in model.images.items():
        image.name = rename(f"{number}{index}.jpg")
        Image.fromarray(random.integers(0, 255, (384, 512, 3), np.uint8)).save(root / "images" / image.name)
    (model.write_text if text else model.write)(root / "sparse" / str(number))
    return model


def exported(tmp_path, *folders):
    collections = read_collections(folders, tmp_path / "work")
    placed = [(each, any_frame(index)) for index, each in enumerate(collections)]
    (tmp_path / "run").mkdir(exist_ok=True)
    export(tmp_path / "run", placed)
    return placed, pycolmap.Reconstruction(tmp_path / "run/joined/sparse/0")


def test_the_joined_model_keeps_lenses_tracks_and_photos(tmp_path):
    sources = [
        write_model(tmp_path / "x/site", 0, text=True, rename=lambda name: f"IMG é {name}"),
        write_model(tmp_path / "x/site", 1, lens="OPENCV_FISHEYE"),
        write_model(tmp_path / "y/site", 2),
    ]
    placed, joined = exported(tmp_path, tmp_path / "x/site", tmp_path / "y/site")
    assert [each.name for each, _ in placed] == ["site-0", "site-1", "site-2"]
    assert joined.num_reg_images() == 12 and joined.num_points3D() == 120
    assert joined.compute_num_observations() == sum(model.compute_num_observations() for model in sources)
    joined.update_point_3d_errors()
    assert joined.compute_mean_reprojection_error() < 1e-6
    together = {shot.name: shot for shot in read_capture(tmp_path / "run/joined").shots}
    for collection, world_from_source in placed:
        alone = read_capture(tmp_path / "run/collections" / collection.name).shots
        for shot, own in zip(collection.capture.shots, alone, strict=True):
            for copy in (own, together[f"{collection.name}/{shot.name}"]):
                np.testing.assert_allclose(copy.camera.centre, world_from_source.apply(shot.camera.centre), atol=1e-9)
                assert copy.path.read_bytes() == shot.path.read_bytes() and not copy.path.samefile(shot.path)


def test_the_photos_keep_their_responses(tmp_path):
    write_model(tmp_path / "site", 0)
    response = Response(1.1, 0.2, 0.0)
    write_responses(tmp_path / "site/sparse/0", ["01.jpg"], [response])
    exported(tmp_path, tmp_path / "site")
    for folder in ("joined", "collections/site"):
        assert [shot.response for shot in read_capture(tmp_path / "run" / folder).shots] == [response, None, None, None]


def test_a_shared_photo_is_listed_once_with_the_tracks_of_both(tmp_path):
    model = write_model(tmp_path / "a", 0)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    _, joined = exported(tmp_path, tmp_path / "a", tmp_path / "b")
    assert joined.num_reg_images() == 4 and joined.compute_num_observations() == 2 * model.compute_num_observations()
    assert len(read_capture(tmp_path / "run/collections/b").shots) == 4


@pytest.mark.parametrize("links", [True, False])
def test_masks_come_along_and_names_stay_inside_the_run(tmp_path, links, request):
    if not links:
        request.getfixturevalue("without_links")
    write_model(tmp_path / "deep/a", 0, rename=lambda name: f"../../{name}")
    write_model(tmp_path / "b", 1)
    (tmp_path / "b/masks").mkdir()
    Image.new("L", (512, 384), 255).save(tmp_path / "b/masks/11.jpg.png")
    for _ in range(2):
        exported(tmp_path, tmp_path / "deep/a", tmp_path / "b")
    assert sorted(path.name for path in (tmp_path / "run").iterdir()) == ["collections", "joined"]
    shots = read_capture(tmp_path / "run/joined").shots
    assert [shot.name for shot in shots[:2]] == ["a/01.jpg", "a/02.jpg"]
    assert [shot.name for shot in shots if shot.mask] == ["b/11.jpg"]
    alone = read_capture(tmp_path / "run/collections/b").shots
    assert len(alone) == 4 and alone[0].mask and (tmp_path / "run/collections/b/images").is_symlink() == links


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["absent"], "no such file"),
        (["empty"], "holds no COLMAP model"),
        (["broken"], "damaged"),
        (["parent"], "name each of them"),
        (["parent/a", "parent/a/../a"], "twice"),
    ],
)
def test_what_is_no_collection_is_named(tmp_path, names, cause):
    write_model(tmp_path / "parent/a", 0)
    for name in ("empty", "broken"):
        (tmp_path / name).mkdir()
    (tmp_path / "broken/1.jpg").write_text("not a photo")
    with pytest.raises(InputError, match=f"{names[0]}.*{cause}"):
        read_collections([tmp_path / name for name in names], tmp_path / "work")


def test_photos_that_do_not_overlap_are_collections_of_their_own(tmp_path):
    for index in range(3):
        Image.fromarray(np.random.default_rng(index).integers(0, 255, (60, 80, 3), np.uint8)).save(
            tmp_path / f"{index}.png"
        )
    collections = read_collections([tmp_path, tmp_path / "1.png"], tmp_path / "work")
    names = [[shot.name for shot in each.capture.shots] for each in collections]
    assert names == [["0.png"], ["1.png"], ["2.png"], ["1.png"]]
    assert [each.name for each in collections[2:]] == [f"{tmp_path.name}-2", "1"]


@pytest.mark.parametrize("linked", [False, True])
def test_a_folder_that_holds_an_input_s_photos_is_not_replaced(tmp_path, linked):
    folder = tmp_path / "run/collections/front"
    write_model(folder, 0)
    photos = sorted((folder / "images").iterdir())
    if linked:
        shutil.copytree(folder / "sparse", tmp_path / "front/sparse")
        (tmp_path / "front/images").symlink_to(folder / "images")
    with pytest.raises(InputError, match="inputs are never written to"):
        exported(tmp_path, tmp_path / "front" if linked else folder)
    assert sorted((folder / "images").iterdir()) == photos and not (tmp_path / "run/joined").exists()
