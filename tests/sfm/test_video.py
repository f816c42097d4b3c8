from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from ns_splat.errors import InputError
from ns_splat.sfm.decoding import decoded_frames, wanted_packets
from ns_splat.sfm.options import VideoOptions
from ns_splat.sfm.tone_mapping import HLG, PQ
from ns_splat.sfm.video import extract_frames
from tests.ground.rooms import paper

WALL = np.uint8(255 * np.hstack(paper(0))).repeat(2, axis=0).repeat(2, axis=1)


def view(shift):
    return np.ascontiguousarray(WALL[:120, shift : shift + 200])


def write_video(path, pictures, times=None, rotation=0, transfer=None, **encoder):
    """`times` are in milliseconds."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", options={"crf": "8", "preset": "ultrafast"} | encoder)
        stream.height, stream.width = pictures[0].shape[:2]
        stream.codec_context.time_base = Fraction(1, 1000)
        stream.set_display_rotation(rotation)
        if transfer:
            stream.pix_fmt = "yuv420p10le"
            stream.codec_context.color_trc = transfer
        for index, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(picture, "rgb48le" if transfer else "rgb24")
            frame.pts = 40 * index if times is None else times[index]
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def chosen(video, **options):
    capture = video.with_suffix("")
    photos = extract_frames(video, capture, VideoOptions(**options))
    return {photo.name: np.asarray(Image.open(capture / "images" / photo.name)) for photo in photos}


def shift_of(picture):
    return int(cv2.matchTemplate(WALL[:120], picture, cv2.TM_SQDIFF).argmin())


def test_sharp_frames_are_chosen_by_motion_at_any_frame_rate(tmp_path):
    shifts = [0, 1] * 20 + list(range(0, 100, 2))  # A shaking hand stands still, and then walks.
    pictures = [cv2.blur(view(shift), (5, 5)) if shift % 4 == 2 else view(shift) for shift in shifts]
    times = np.cumsum([300] * 40 + [10] * 25 + [100] * 25).tolist()
    found = np.array([shift_of(each) for each in chosen(write_video(tmp_path / "a.mp4", pictures, times)).values()])
    assert 8 <= len(found) <= 12 and (found % 4 == 0).all()
    assert np.diff(found).min() >= 4 and np.diff(found).max() <= 16


def test_a_long_video_is_thinned_evenly_to_its_end(tmp_path):
    video = write_video(tmp_path / "a.mp4", [view(shift) for shift in range(0, 600, 12)])
    found = [shift_of(each) for each in chosen(video, max_frames=10).values()]
    assert found == list(range(0, 600, 96))


@pytest.mark.parametrize("length", [4_000, 18_000, 200_000])
@pytest.mark.parametrize("group", [1, 30])
def test_the_packets_to_decode_are_bounded_and_leave_no_long_gap(length, group):
    is_key = np.arange(length) % group == 0
    rows = np.flatnonzero(wanted_packets(is_key, length // 400))
    assert len(rows) <= 800 + 100 * group and np.diff(rows).max() <= length // 400 + 1
    assert is_key[rows[1:][np.diff(rows) > 1]].all()


@pytest.mark.parametrize("structure", ["bframes=0", "bframes=3:b-adapt=0:open-gop=1"])
def test_the_frames_between_the_gaps_of_a_long_video_are_undamaged(tmp_path, structure):
    pictures = [view(3 * index) for index in range(120)]
    video = write_video(tmp_path / "a.mp4", pictures, **{"x264-params": f"keyint=12:scenecut=0:{structure}"})
    whole = {frame.pts: frame.to_ndarray() for frame in decoded_frames(video, VideoOptions())}
    some = {
        frame.pts: frame.to_ndarray() for frame in decoded_frames(video, VideoOptions(max_frames=15, max_decoded=1))
    }
    assert len(whole) == 120 and 10 <= len(some) <= 50 and list(some) == sorted(some)
    assert all((picture == whole[time]).all() for time, picture in some.items())


@pytest.mark.parametrize("quarters", [1, 2, 3])
def test_frames_are_turned_as_a_player_shows_them(tmp_path, quarters):
    stored = np.ascontiguousarray(np.rot90(view(0), -quarters))
    (frame,) = chosen(write_video(tmp_path / "a.mov", [stored], rotation=90 * quarters)).values()
    assert np.abs(frame.astype(int) - view(0)).mean() < 6


@pytest.mark.parametrize(("transfer", "grey", "white"), [(PQ, 0.38, 0.58), (HLG, 0.38, 0.75)])
def test_hdr_is_tone_mapped(tmp_path, transfer, grey, white):
    """ITU-R BT.2408 gives the signals of an 18% grey card, at 26 nits, and of paper white, at 203."""
    picture = np.zeros((128, 128, 3), np.uint16)
    picture[:64, :64] = 65535 * grey
    picture[64:, 64:] = 65535 * white
    picture[:64, 64:] = 65535
    (frame,) = chosen(write_video(tmp_path / "a.mp4", [picture], transfer=transfer)).values()
    np.testing.assert_allclose(frame[32, 32], 255 * (1.055 * (26 / 203) ** (1 / 2.4) - 0.055), atol=4)
    assert 225 < frame[96, 96, 1] < frame[32, 96, 1] - 10


def test_what_is_no_video_is_named(tmp_path):
    (tmp_path / "a.mp4").write_text("not a video")
    with pytest.raises(InputError, match=r"a\.mp4"):
        chosen(tmp_path / "a.mp4")
