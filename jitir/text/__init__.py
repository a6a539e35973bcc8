"""One grammar for oneDNN's text and jitir's own, with its reader and its printer."""
