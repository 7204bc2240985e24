"""How each kind of transformer is fitted."""
