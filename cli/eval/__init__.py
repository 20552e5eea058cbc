"""`axfuse eval`: a pipeline's accuracy against labels, or against its float model."""
