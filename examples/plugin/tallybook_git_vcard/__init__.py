"""Two plugins for Tallybook: the origin `git`, and the format `vcf`. Each works without the other."""
