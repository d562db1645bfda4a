"""The choices that the commands offer. Importing them loads nothing."""

CLASSIFICATION, REGRESSION, RECONSTRUCTION = TASKS = (
    "classification",
    "regression",
    "reconstruction",
)
AUGMENTATIONS = ("flip", "crop")
