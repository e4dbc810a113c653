"""Tools for whoever labels the data: which tags to check, and which sentences to label next."""
