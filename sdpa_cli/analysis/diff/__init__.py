"""`diff`: what changed, between two texts or two models?"""
