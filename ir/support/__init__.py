"""What every layer of axfuse needs from the process that it runs in."""
