"""Takes a person's rows, or a whole file, out of everything that Tallybook stores."""
