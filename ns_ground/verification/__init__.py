"""Whether a place is right. Any collection has a best place, so the best must also earn its acceptance."""
