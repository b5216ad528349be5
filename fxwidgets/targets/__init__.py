"""The back ends, each behind the ``Target`` protocol, and their registry."""
