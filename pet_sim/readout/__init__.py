"""From hits to coincidences: timeline, digitiser and sorter."""
