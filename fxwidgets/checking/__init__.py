"""The ``Target`` and ``Program`` protocols; making one export, and checking it."""
