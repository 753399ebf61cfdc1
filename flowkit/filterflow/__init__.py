"""Filter Flow: the paper's model, its solver, its applications and the estimator."""
