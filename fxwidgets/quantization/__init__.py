"""Post-training quantisation of a captured graph, with torchao's PT2E flow."""
