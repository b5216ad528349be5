"""Graph snapshots, the pass recorder, and the framework for a user's own passes."""
