"""`render --mean`: the mean and the standard error of many saved records."""
