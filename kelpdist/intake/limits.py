"""How much is taken in. Past a limit, a file is refused before the work on it starts."""

COLUMNS = 20_000
CATEGORIES = 1_000  # in one column, and classes in one target
CODES = 50  # A column of more distinct numbers is never taken for codes.
TABLE_INPUTS = 100_000  # values a row, once categories are one-hot encoded
FILE_PIXELS = 80_000_000
INPUT_PIXELS = 1024 * 1024
