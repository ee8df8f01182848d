"""`explain`: the attention formula step by step, for one head or for all heads of a layer."""
