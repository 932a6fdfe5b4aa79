"""What to do about a PipelineTrainingJob. Pure."""
