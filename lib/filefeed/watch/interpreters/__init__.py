"""Parse the text of records into fields, with a built-in parser or a plugin."""
