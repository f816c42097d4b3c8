"""What the user sees of a run: its report and its panel in the viewer."""
