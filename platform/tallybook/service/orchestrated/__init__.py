"""What an orchestrator asks for: whether a source or a mart needs a run, and a run of only some of the stages."""
