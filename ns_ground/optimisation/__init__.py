"""From rough places to exact ones: the feature loss, then corners, then all collections together."""
