"""What did the answer depend on? Change one thing, run the model again, and measure."""
