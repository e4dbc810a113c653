"""What is predicted: a class, a ranking or a chain of tags. A structure owns no weights."""
