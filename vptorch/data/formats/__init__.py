"""The file formats of tagged text. Each reader yields pages, so that a file of any size takes bounded memory."""

PAGE_TOKENS = 50_000
