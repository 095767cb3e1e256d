"""The embedded model: `local/NAME`, run by mistral.rs in a worker process."""
