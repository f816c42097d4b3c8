"""A splat as one HTML file, which a browser draws with no network and nothing installed."""

from ns_splat.page.library import is_page
from ns_splat.page.writing import check_page_output, convert_to_page, write_page

__all__ = ["check_page_output", "convert_to_page", "is_page", "write_page"]
