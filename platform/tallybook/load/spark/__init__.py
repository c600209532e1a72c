"""Spark as the engine. It only hands out work and shuffles rows: each task runs Tallybook's own code on its share."""
