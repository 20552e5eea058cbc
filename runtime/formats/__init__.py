"""The files that axfuse writes and reads."""
