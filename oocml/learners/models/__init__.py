"""How each kind of model is fitted."""
