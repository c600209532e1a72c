"""Stages and compares on Spark, which only hands out work and shuffles rows. Each task runs Tallybook's own code."""
