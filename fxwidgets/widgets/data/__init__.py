"""Records as the JSON that the front end draws. ``static/types.d.ts`` has its types."""
