"""The messages that the model receives: storage, compaction, reminders and replay."""
