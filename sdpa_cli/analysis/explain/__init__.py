"""Where does this number come from? The formula step by step, for a head or for any matrices."""
