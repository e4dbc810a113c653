"""From inputs to feature matrices: templates, keys, vocabulary and scaling."""
