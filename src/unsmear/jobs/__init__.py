"""Files in, files out: planning outputs, batches, failures and progress callbacks."""
