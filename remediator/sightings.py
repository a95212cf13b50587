"""Released names, whose code is in `remediator._deciding.sightings`."""

from remediator._deciding.sightings import MAX_GAP, Glimpse, Sighting, Sightings

__all__ = ["MAX_GAP", "Glimpse", "Sighting", "Sightings"]
