"""Who said what: the engine interface, clustering, and the labelling of words."""
