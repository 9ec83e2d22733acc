"""A user's distribution as a density, draws, closed forms and integrals along rays."""
