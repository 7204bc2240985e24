"""scikit-learn's meta-estimators, by its procedure, with each member fitted in its own way."""
