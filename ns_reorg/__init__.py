"""ReorgGS: rebuild a stalled splat from its own distribution."""
