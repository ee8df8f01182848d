"""Which head tracks this relation over many labelled sentences?"""
