"""Step 3, which the paper lacks: poses are refined, and accepted or refused, by comparing renders."""
