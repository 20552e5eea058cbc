"""Parts of kernels that several layer kinds share. They work for any vector width."""
