import re
from pathlib import Path

import pytest

from ns_splat.files.splats import read_splat
from tests import scenes

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_python_example_trains_a_splat(tmp_path, monkeypatch):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/splat.md").read_text(), re.DOTALL)
    photos, points = scenes.generated()
    scenes.write_capture(tmp_path / "capture", photos, points)
    monkeypatch.chdir(tmp_path)
    exec(example, {})
    assert scenes.psnr(read_splat(tmp_path / "splat.ply").to("cpu"), photos) > 27


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]
