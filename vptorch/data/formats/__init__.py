"""File formats. Each reader of tagged text yields pages, so that a file of any size takes bounded memory."""

PAGE_TOKENS = 50_000
