"""One file for each exporter, behind one small protocol."""
