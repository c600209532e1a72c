"""Drafts a commented config from sample files, for `tallybook add`."""
