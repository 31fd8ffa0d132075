"""All that is stored: the schema of models and checkpoints, the model file, and the state directory's databases."""
