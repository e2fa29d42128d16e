"""Values computed from the content of a file: digest, MIME type and image size."""
