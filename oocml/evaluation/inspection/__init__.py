"""What a fitted model's predictions depend on."""
