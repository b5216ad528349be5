"""What surrounds a run: its options, its journal, interrupts and isolation."""
