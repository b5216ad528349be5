"""Rules, one kind of fault to a file. Each turns a site into candidates."""
