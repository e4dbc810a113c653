"""Deciding a file's dialect from its first lines: its format, header, comments and sentence breaks."""
