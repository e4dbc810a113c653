"""A task joins a kind of data to a structure; a model is a task with trained weights."""
