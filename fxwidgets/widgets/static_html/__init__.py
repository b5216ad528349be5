"""Records as static HTML, for wherever scripts and kernels are absent."""
