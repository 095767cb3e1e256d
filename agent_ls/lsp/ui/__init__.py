"""What the server displays in the editor: dialogs, progress, diagnostics, review and the chat document."""
