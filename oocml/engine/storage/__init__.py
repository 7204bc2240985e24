"""Values that a run keeps in scratch."""
