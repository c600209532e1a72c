"""From sample files to a commented config that loads them: the work of `tallybook add`."""
