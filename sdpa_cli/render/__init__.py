"""From a result to bytes. Renderers select, average and draw; they do no other maths."""
