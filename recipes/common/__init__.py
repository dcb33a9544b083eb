"""What every recipe shares: the command line, the run folder, tracking and the training job."""
