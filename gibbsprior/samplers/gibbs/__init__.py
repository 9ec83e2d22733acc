"""The latent-Gaussian Gibbs sampler, and one file for each of its moves."""
