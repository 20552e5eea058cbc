"""The `axfuse` command."""
