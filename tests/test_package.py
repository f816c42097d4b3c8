"""What an installed copy holds. scripts/check-install runs this on the wheel."""

from importlib import metadata, resources

import pytest

from tests.test_docs import ROOT


@pytest.mark.parametrize("package", ["shared_cuda", "ns_splat", "ns_reorg", "ns_graphreg", "ns_instgs", "ns_ground"])
def test_each_package_is_marked_as_typed(package):
    assert (resources.files(package) / "py.typed").is_file()


def test_the_licence_and_the_demos_page_are_shipped():
    (licence,) = (file for file in metadata.files("ns-splat") if file.name == "LICENSE" and "dist-info" in str(file))
    assert "Apache License" in licence.read_text()
    assert (resources.files("ns_splat.demo") / "page.html.jinja").is_file()


def test_the_changelog_starts_with_this_version():
    assert (ROOT / "CHANGELOG.md").read_text().splitlines()[2] == f"## {metadata.version('ns-splat')}"
