"""Problems that users state themselves, by subclassing `Structure`."""
