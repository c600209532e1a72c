"""Three plugins for Tallybook: the origin `git`, the format `vcf` and the output `parquet`. Each works alone."""
