"""What does the model answer? Each of the seven tasks says how its answer is read and scored."""
