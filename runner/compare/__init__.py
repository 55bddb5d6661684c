"""From records to decisions: the verdict and the gate."""
