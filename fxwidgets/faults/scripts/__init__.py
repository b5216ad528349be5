"""Writing Python source: the one writer behind every reproducer."""
