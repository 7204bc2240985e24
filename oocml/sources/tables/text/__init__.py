"""Tables written as text, whose types are found from their cells."""
