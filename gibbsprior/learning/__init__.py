"""``fit`` itself, and what it learns through posteriors: from noise, gaps and measurements."""
