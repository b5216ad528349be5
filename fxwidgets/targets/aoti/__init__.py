"""AOTInductor: compiling an exported program to a package, and running that."""
