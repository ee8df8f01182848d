"""Reading the files that users bring: texts, tables, matrices and saved results."""
