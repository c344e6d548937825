"""The TileLang route."""
