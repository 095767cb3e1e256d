"""The editor's open documents, and the edits that the server applies to them."""
