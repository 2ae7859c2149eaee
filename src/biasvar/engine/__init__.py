"""Plans, learners and routes: the one resampling loop."""
