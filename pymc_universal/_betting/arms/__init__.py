"""`compare_arms`: bets on randomised arms, weighted by their inverse propensities."""
