"""From an operator's arguments to its launches, for every operator alike."""
