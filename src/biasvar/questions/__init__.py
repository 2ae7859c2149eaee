"""The questions that biasvar answers, each with its result, and the drop-ins."""
