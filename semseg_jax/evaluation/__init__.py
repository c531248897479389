"""Using a trained network: the one predictor, the saved model, scores and pictures."""
