"""What a run tells its user: `report.html`, `report.json` and its last lines in the terminal."""

from ns_splat.report.parts import Bars, Picture, Report, Section, Wipe, command
from ns_splat.report.writing import closing_lines, fill_page, write_reports

__all__ = ["Bars", "Picture", "Report", "Section", "Wipe", "closing_lines", "command", "fill_page", "write_reports"]
