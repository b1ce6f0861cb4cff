"""The learner for people's own data: the estimator, its stored form, and whether to believe it."""
